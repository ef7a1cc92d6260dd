package main

import (
	"cmp"
	"errors"
	"flag"
	"os"
	"os/exec"
	"os/signal"
	"sync"
	"syscall"

	"github.com/google/shlex"
	"github.com/hashicorp/go-hclog"
	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/environ"
	"github.com/plugin-shim/plugin-shim/internal/handshake"
	"github.com/plugin-shim/plugin-shim/internal/notice"
	"github.com/plugin-shim/plugin-shim/internal/settings"
	"github.com/plugin-shim/plugin-shim/launcher"
)

func wrapCommand(args []string) (int, error) {
	status, err := wrap(args)
	if err != nil && !errors.Is(err, flag.ErrHelp) && startedByHost() {
		return notStarted(err), nil
	}
	return status, err
}

// notStarted reports why there is no plugin, and returns the status to exit with.
func notStarted(err error) int {
	status := report(err)
	stdout, _ := os.Stdout.Stat()
	if stderr, _ := os.Stderr.Stat(); !os.SameFile(stdout, stderr) {
		tellHost(err)
	}
	return status
}

func wrap(args []string) (int, error) {
	host := os.Getppid()
	s := &settings.Settings{}
	argv, err := parseFlags(s, args, settings.ForWrap)
	if err == nil {
		err = complete(s, settings.ForWrap)
	}
	switch {
	case err != nil:
		return 0, err
	case len(argv) == 0:
		return 0, misuse("wrap needs a plugin to start", "for example: shim wrap -- ./terraform-provider-local")
	case !startedByHost() && extraHosts().Named(argv[0]):
		return 0, hostNotPlugin(argv)
	}
	path, err := lookUp(argv[0], nil)
	if err != nil {
		return 0, err
	}
	argv[0] = cmp.Or(os.Getenv(settings.Argv0Var), argv[0])
	cmd := &exec.Cmd{
		Path: path, Args: argv, Stdin: os.Stdin, Stderr: os.Stderr,
		Env: environ.Without(os.Environ(), settings.Argv0Var, settings.NoticeVar, settings.WrapperVar),
	}
	opts := s.Options(cmd.Env)
	opts.Logger, opts.Dedicated = newLogger(s, true), true
	opts.Notify = func(err error) {
		if s.Log != hclog.Off && notice.Send(os.Getenv(settings.NoticeVar), render("", err)) != nil {
			opts.Logger.Error(err.Error())
		}
	}
	if opts.Wrapper, err = shlex.Split(os.Getenv(settings.WrapperVar)); err != nil {
		return 0, err
	}
	if s.KeepOrphans {
		return notStarted(launcher.Exec(cmd, opts)), nil
	}

	// Installing handlers takes a tenth of a launch, so it runs beside the
	// plugin's start. Only the handshake waits for it.
	signals := sync.OnceValue(catchSignals)
	cmd.Stdout = writerFunc(func(chunk []byte) (int, error) { signals(); return os.Stdout.Write(chunk) })
	plugin, err := launcher.Start(cmd, opts)
	signals()
	if err != nil {
		return notStarted(err), nil
	}
	go endWithHost(plugin)
	go func() {
		for sig := range signals() {
			if os.Getppid() != host {
				plugin.Stop()
			}
			if sig != unix.SIGINT && sig != unix.SIGPIPE && sig != hostSignal {
				plugin.Signal(sig.(syscall.Signal))
			}
		}
	}()
	status, err := plugin.Wait()
	if errors.Is(err, unix.EPIPE) {
		report(err) // stdout is what failed
	} else if err != nil {
		tellHost(err)
	}
	return status, nil
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(chunk []byte) (int, error) { return f(chunk) }

// hostSignal arrives when the thread that started us exits. Only a changed
// parent pid shows that the whole host has.
const hostSignal = unix.SIGCHLD

// catchSignals starts with a hostSignal, in case the host is already gone.
//
// SIGINT is caught only to survive it: a terminal sends it to the plugin too.
// Unlike an ignored signal, a caught one is back to its default in the plugin.
func catchSignals() <-chan os.Signal {
	signals := make(chan os.Signal, 32)
	for _, sig := range []os.Signal{unix.SIGTERM, unix.SIGHUP, unix.SIGQUIT, unix.SIGUSR1, unix.SIGUSR2, unix.SIGINT, unix.SIGPIPE, hostSignal} {
		if !signal.Ignored(sig) {
			signal.Notify(signals, sig)
		}
	}
	_ = unix.Prctl(unix.PR_SET_PDEATHSIG, uintptr(hostSignal), 0, 0, 0)
	signals <- hostSignal
	return signals
}

// endWithHost stops the plugin once both stdout and stderr have lost their reader.
// That shows a host's death when it is not our parent, or died before we looked.
func endWithHost(plugin *launcher.Plugin) {
	if awaitNoReader(1, -1) && awaitNoReader(2, -1) {
		plugin.Stop()
	}
}

// awaitNoReader reports whether the pipe at fd lost its reader in time; -1 is
// no limit. Any other kind of file has no reader to lose.
func awaitNoReader(fd int32, milliseconds int) bool {
	var st unix.Stat_t
	if unix.Fstat(int(fd), &st) != nil || st.Mode&unix.S_IFMT != unix.S_IFIFO {
		return false
	}
	for {
		n, err := unix.Poll([]unix.PollFd{{Fd: fd}}, milliseconds)
		if !errors.Is(err, unix.EINTR) {
			return n > 0
		}
	}
}

// tellHost prints a failure where the handshake belongs.
func tellHost(err error) {
	_, _ = os.Stdout.WriteString(handshake.Failure(err))
	// A host kills us once it has the line. If we exit first, go-plugin before
	// 1.5 may report only that.
	if startedByHost() {
		awaitNoReader(1, 250)
	}
}
