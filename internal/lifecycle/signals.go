package lifecycle

import (
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/inspect"
)

// Signal sends sig to the plugin. A death by a signal that was asked for is not
// reported. If the plugin has already exited, a signal that would have ended it
// ends the wait for the host to read its last bytes.
func (p *Plugin) Signal(sig syscall.Signal) {
	p.signalled.Or(1 << sig)
	if sig == unix.SIGKILL {
		p.signalAll(sig)
		p.abandon()
	} else if !p.process.Signal(sig) && (sig == unix.SIGTERM || sig == unix.SIGHUP || sig == unix.SIGQUIT) {
		p.signalAll(sig) // a script has left the plugin in the background
		p.abandon()
	}
}

// signalAll also reaches a plugin that a script started without exec.
func (p *Plugin) signalAll(sig syscall.Signal) {
	if !closed(p.done) {
		signalWriters(p.process.Ancestor(), p.process.Pid, pipesOf(p.stdout, p.stderr), sig)
	}
	p.process.Signal(sig)
}

// signalWriters signals the processes below ancestor that write to the plugin's
// pipes, but for one. They are what the host would take for the plugin. The
// programs and daemons that a provider runs have pipes of their own.
func signalWriters(ancestor, except int, pipes []uint64, sig syscall.Signal) {
	for _, pid := range inspect.Descendants(ancestor) {
		if pid != except && inspect.WritesTo(pid, pipes) {
			_ = unix.Kill(pid, sig)
		}
	}
}

const (
	// grace is the time between TERM and KILL. go-plugin allows the same.
	grace = 2 * time.Second
	// cancelTime lets a provider notice that its host is gone, and end the programs
	// that it is running. TERM would kill it before it had.
	cancelTime = time.Second
)

// Stop ends the plugin: TERM now, and KILL if it still runs two seconds later.
// It does not wait.
func (p *Plugin) Stop() { p.stopAfter(0) }

// HostGone is Stop, for a plugin whose host has died.
func (p *Plugin) HostGone() {
	if closed(p.announced) {
		p.stopAfter(cancelTime)
	} else {
		p.stopAfter(0)
	}
}

func (p *Plugin) stopAfter(delay time.Duration) {
	if p.stopping.Swap(true) {
		return
	}
	p.signalled.Or(1 << unix.SIGTERM)
	go func() {
		if within(delay, p.done) {
			return
		}
		p.signalAll(unix.SIGTERM)
		if !within(grace, p.done) {
			p.Signal(unix.SIGKILL)
		}
	}()
}
