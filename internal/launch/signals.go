package launch

import (
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/sys/proc"
)

const (
	// grace is the time between TERM and KILL. go-plugin allows the same.
	grace = 2 * time.Second
	// cancelTime lets a provider notice that its host is gone, and end the programs
	// that it is running. TERM would kill it before it had.
	cancelTime = time.Second
)

// Signal sends sig to the plugin, whose death of it is then no crash. Once the plugin has exited, TERM, HUP, QUIT and
// KILL end the wait for the host to read its last bytes.
func (p *Life) Signal(sig syscall.Signal) {
	if sig < 1 || sig > 64 { // it is no signal, and a keeper might take it for another order
		return
	}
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

// signalAll also reaches a plugin that a script started without exec.
func (p *Life) signalAll(sig syscall.Signal) {
	if !proc.Closed(p.done) {
		signalWriters(p.process.Ancestor(), p.process.Pid, pipesOf(p.stdout, p.stderr), sig)
	}
	p.process.Signal(sig)
}

// Stop sends TERM, and KILL if the plugin still runs a while later. It does not wait. A plugin that serves a host
// which has died gets time to cancel its work first.
func (p *Life) Stop(hostGone bool) {
	var delay time.Duration
	if hostGone && proc.Closed(p.announced) {
		delay = cancelTime
	}
	if already := p.stopping.Swap(true); already {
		return
	}
	p.signalled.Or(1 << unix.SIGTERM)
	go func() {
		if ended := proc.Within(delay, p.done); ended {
			return
		}
		p.signalAll(unix.SIGTERM)
		if ended := proc.Within(grace, p.done); !ended {
			p.Signal(unix.SIGKILL)
		}
	}()
}
