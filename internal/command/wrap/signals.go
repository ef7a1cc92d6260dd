package wrap

import (
	"cmp"
	"os"
	"os/signal"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/launch"
	"github.com/plugin-shim/plugin-shim/internal/sys/sock"
)

// hostSignal arrives when the thread that started us exits. Only a changed
// parent pid shows that the whole host has.
const hostSignal = unix.SIGCHLD

// catchSignals returns the signals that the wrapper acts on.
//
// SIGINT is caught only to survive it: a terminal sends it to the plugin too.
func catchSignals() <-chan os.Signal {
	signal.Notify(make(chan os.Signal, 1), unix.SIGPIPE) // a child would inherit it if it were ignored
	caught := make(chan os.Signal, 32)
	for _, sig := range []unix.Signal{
		unix.SIGTERM, unix.SIGHUP, unix.SIGQUIT, unix.SIGUSR1, unix.SIGUSR2, unix.SIGINT, hostSignal,
	} {
		if !signal.Ignored(sig) {
			signal.Notify(caught, sig)
		}
	}
	_ = unix.Prctl(unix.PR_SET_PDEATHSIG, uintptr(hostSignal), 0, 0, 0)
	return caught
}

// forward passes signals on to the plugin, and stops it when the host has died. The
// first round needs no signal, since the host may be gone already.
func forward(signals <-chan os.Signal, plugin *launch.Life, host int) {
	for sig := hostSignal; ; sig = (<-signals).(unix.Signal) {
		if parentPid() != host {
			plugin.Stop(true)
		}
		if sig != unix.SIGINT && sig != hostSignal {
			plugin.Signal(sig)
		}
	}
}

// endWithHost stops the plugin once both stdout and stderr have lost their reader.
// That shows a host's death when it is not our parent, or died before we looked.
func endWithHost(plugin *launch.Life) {
	if !isPipe(1) || !isPipe(2) {
		return // no other kind of file has a reader to lose
	}
	waiter, err := sock.NewWaiter()
	if err != nil {
		return
	}
	if err := cmp.Or(waiter.Wait(1, 0), waiter.Wait(2, 0)); err == nil {
		plugin.Stop(true)
	}
}

func isPipe(fd int) bool {
	var st unix.Stat_t
	return unix.Fstat(fd, &st) == nil && st.Mode&unix.S_IFMT == unix.S_IFIFO
}
