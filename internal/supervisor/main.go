package supervisor

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/config"
	"github.com/plugin-shim/plugin-shim/internal/denial"
	"github.com/plugin-shim/plugin-shim/internal/diagnose"
	"github.com/plugin-shim/plugin-shim/internal/finding"
	"github.com/plugin-shim/plugin-shim/internal/gate"
	"github.com/plugin-shim/plugin-shim/internal/inspect"
	"github.com/plugin-shim/plugin-shim/internal/observe"
	"github.com/plugin-shim/plugin-shim/internal/sock"
	"github.com/plugin-shim/plugin-shim/internal/wire"
)

// Main is the supervisor's main. It must be called on the first thread, which becomes the tracer.
func Main() error {
	// Without SIGCHLD ignored, each stop of the plugin would also cost a signal.
	signal.Ignore(unix.SIGINT, unix.SIGTERM, unix.SIGHUP, unix.SIGQUIT, unix.SIGPIPE, unix.SIGCHLD)
	closeInherited()
	events := os.NewFile(eventsFD, "events")
	line, _ := bufio.NewReader(events).ReadBytes('\n')
	w, err := wire.Decode[*denial.Watch](line)
	if err != nil {
		return errors.New(Command + " is for shim's own use")
	}
	_ = os.Chdir("/")
	book := newBook(w, events)
	defer book.pluginEnded()
	book.record(w.AtStart...)

	tracer := &observe.Tracer{Used: book.record, All: w.Auditor != "", Variables: wanted(w), RootEnded: book.pluginEnded}
	helper := os.NewFile(helperFD, "helper")
	var pid int
	if _, err := fmt.Fscanln(helper, &pid); err != nil {
		return nil // the launch has failed
	}
	reply := seize(tracer, pid, book)
	_, _ = helper.Write(append(wire.Encode(reply), '\n'))
	if !reply.Traced {
		return nil
	}
	go func() { // meanwhile the helper may stop for its tracer
		_, listeners, _ := sock.Receive(int(helper.Fd()), make([]byte, 1))
		_ = helper.Close()
		if len(listeners) == 0 {
			return
		}
		if err := gate.Serve(listeners[0], gateConfig(w, book)); err != nil {
			os.Exit(finding.StatusFailed)
		}
	}()
	return tracer.Run()
}

// closeInherited lets go of the caller's pipes, whose readers would wait for a daemon's end.
func closeInherited() {
	entries, _ := os.ReadDir("/proc/self/fd")
	for _, entry := range entries {
		fd, _ := strconv.Atoi(entry.Name())
		if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); err == nil && flags == 0 && fd > helperFD {
			_ = unix.Close(fd)
		}
	}
}

// wanted returns the variables whose names matter in a script.
func wanted(w *denial.Watch) []string {
	names := slices.Clone(w.Withheld)
	for _, l := range w.Layers {
		if l.Watched() {
			names = append(names, l.Withheld...)
		}
	}
	return names
}

// seize starts to trace the helper. If that fails, the plugin goes on only where no promise depends on it.
func seize(tracer *observe.Tracer, pid int, book *book) answer {
	why := &finding.Finding{Cause: "that needs a /proc of this pid namespace"}
	if inspect.ProcWorks() {
		errno := tracer.Seize(pid)
		if errno == 0 {
			return answer{Traced: true}
		}
		why = diagnose.NoPtrace(inspect.System(), errno)
	}
	if book.Has(func(l denial.Layer) bool { return l.Gated || l.Denials == config.Stop }) {
		why.Cause = `connect and denials = "stop" have to trace it, and ` + why.Cause
		return answer{Refusal: why}
	}
	why.Cause = "what plugins use and are denied is unseen, as they can't be traced: " + why.Cause
	book.tell(Event{Warning: why})
	return answer{}
}

func gateConfig(w *denial.Watch, book *book) gate.Config {
	return gate.Config{
		Lists: w.Lists(), Offline: w.Offline, OwnDir: w.OwnDir, HostDir: w.HostDir, ProxyEnv: w.ProxyEnv,
		// The gate connects for the plugin, so it has to do Landlock's work for a rule without connect.
		MaySocket: func(path string) bool {
			return filepath.Dir(path) == w.HostDir ||
				!w.Has(func(l denial.Layer) bool {
					return !l.Gated && !w.Allows(l, denial.Use{Kind: denial.Write, Needs: path})
				})
		},
		Report: func(a gate.Attempt) {
			book.record(denial.Use{Kind: denial.Connect, What: a.What, Refused: !a.Allowed, Direct: a.Direct})
		},
	}
}
