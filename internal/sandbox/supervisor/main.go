package supervisor

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"os/signal"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/sandbox/denial"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/policy"
	"github.com/plugin-shim/plugin-shim/internal/sys/finding"
	"github.com/plugin-shim/plugin-shim/internal/sys/proc"
	"github.com/plugin-shim/plugin-shim/internal/sys/sock"
	"github.com/plugin-shim/plugin-shim/internal/sys/wire"
)

// Main is the supervisor's main. It must be called on the first thread, which becomes the tracer.
// send takes news to a watcher.
func Main(send func(watcher string, news News) error) error {
	// Without SIGCHLD ignored, each stop of the plugin would also cost a signal.
	signal.Ignore(unix.SIGINT, unix.SIGTERM, unix.SIGHUP, unix.SIGQUIT, unix.SIGPIPE, unix.SIGCHLD)
	sock.CloseInherited(stoppedFD + 1)
	events := os.NewFile(eventsFD, "events")
	setup, err := wire.Read[Setup](bufio.NewReader(events))
	if err != nil {
		return errors.New(Command + " is for shim's own use")
	}
	_ = os.Chdir("/")
	w := setup.Plugin
	log := newDenialLog(w, events, send)
	defer log.pluginEnded()
	log.stopper.host, log.stopper.pipes = setup.Host, setup.Pipes
	log.stopper.pidfd, _ = unix.PidfdOpen(setup.Host.Pid, 0)
	log.record(0, w.AtStart...) // a stop for one of these refuses the launch
	log.stopper.hasStarted = true

	tracer := &fileTracer{plugin: w, record: log.record, rootEnded: log.pluginEnded}
	helper := os.NewFile(helperFD, "helper")
	var pid int
	if _, err := fmt.Fscanln(helper, &pid); err != nil {
		return nil // the launch has failed
	}
	reply := seize(tracer, pid, log)
	_ = wire.Write(helper, reply)
	if !reply.Traced {
		return nil
	}
	go func() { // meanwhile the helper may stop for its tracer
		_, listeners, _ := sock.Receive(int(helper.Fd()), make([]byte, 1))
		_ = helper.Close()
		if len(listeners) == 0 {
			return
		}
		// Once the listener is closed, the plugin's network calls fail. That has to wait until a failure is reported.
		spare, _ := unix.FcntlInt(uintptr(listeners[0]), unix.F_DUPFD_CLOEXEC, 0)
		defer sock.Close(spare)
		if err := tracer.serveGate(listeners[0]); err != nil {
			release := log.record(0, unknownUse("its network calls can't be answered", err))
			if release == nil {
				os.Exit(finding.StatusFailed)
			}
			<-release
		}
	}()
	return tracer.run()
}

// seize starts to trace the helper. If that fails, the plugin goes on only where no promise depends on it.
func seize(tracer *fileTracer, pid int, log *denialLog) answer {
	why := &finding.Finding{Cause: "that needs a /proc of this pid namespace"}
	if proc.Works() {
		errno := tracer.seize(pid)
		if errno == 0 {
			return answer{Traced: true}
		}
		why = proc.NoPtrace(proc.ReadRestrictions(), errno)
	}
	if log.Has(func(l denial.Layer) bool { return l.HasConnect || l.Denials == policy.Stop }) {
		why.Cause = `connect and denials = "stop" have to trace it, and ` + why.Cause
		return answer{Refusal: why}
	}
	why.Cause = "what plugins use and are denied is unseen, as they can't be traced: " + why.Cause
	log.send(News{Warning: why})
	return answer{}
}

// hasEvent polls a descriptor without waiting.
func hasEvent(fd int, event int16) (has bool, err error) {
	state := []unix.PollFd{{Fd: int32(fd), Events: event}}
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		_, err = unix.Poll(state, 0)
	}
	return state[0].Revents != 0, err
}
