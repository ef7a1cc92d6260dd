package launcher

import (
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/launch/child"
	"github.com/plugin-shim/plugin-shim/internal/sys/await"
)

// Signal sends sig to the plugin. If the plugin then dies of it, that is not
// reported as a crash. Once the plugin has exited, TERM, HUP, QUIT and KILL end the
// wait for the host to read its last bytes.
func (p *Plugin) Signal(sig syscall.Signal) {
	p.signalled.Or(1 << sig)
	if sig == unix.SIGKILL {
		p.signalAll(sig)
		p.abandon()
		return
	}
	delivered := p.process.Signal(sig)
	if !delivered && (sig == unix.SIGTERM || sig == unix.SIGHUP || sig == unix.SIGQUIT) {
		p.signalAll(sig) // a script has left the plugin in the background
		p.abandon()
	}
}

func (p *Plugin) abandon() { p.abandoning.Do(func() { close(p.abandoned) }) }

// signalAll also reaches a plugin that a script started without exec.
func (p *Plugin) signalAll(sig syscall.Signal) {
	if !await.Closed(p.done) {
		child.SignalWriters(p.process.Ancestor(), p.process.Pid, pipesOf(p.stdout, p.stderr), sig)
	}
	p.process.Signal(sig)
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

// HostGone is Stop for a plugin whose host has died. One that serves gets a second
// to cancel its work first.
func (p *Plugin) HostGone() {
	if await.Closed(p.announced) {
		p.stopAfter(cancelTime)
	} else {
		p.stopAfter(0)
	}
}

func (p *Plugin) stopAfter(delay time.Duration) {
	if already := p.stopping.Swap(true); already {
		return
	}
	p.signalled.Or(1 << unix.SIGTERM)
	go func() {
		if ended := await.Within(delay, p.done); ended {
			return
		}
		p.signalAll(unix.SIGTERM)
		if ended := await.Within(grace, p.done); !ended {
			p.Signal(unix.SIGKILL)
		}
	}()
}
