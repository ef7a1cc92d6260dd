//go:build linux

package launcher

import (
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/launch/child"
	"github.com/plugin-shim/plugin-shim/internal/sys/await"
)

func (p *life) signal(sig syscall.Signal) {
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

func (p *life) abandon() { p.abandoning.Do(func() { close(p.abandoned) }) }

// signalAll also reaches a plugin that a script started without exec.
func (p *life) signalAll(sig syscall.Signal) {
	if !await.Closed(p.done) {
		child.SignalWriters(p.process.Ancestor(), p.process.Pid, pipesOf(p.stdout, p.stderr), sig)
	}
	p.process.Signal(sig)
}

func (p *life) stop(hostGone bool) {
	if hostGone && await.Closed(p.announced) {
		p.stopAfter(cancelTime)
	} else {
		p.stopAfter(0)
	}
}

func (p *life) stopAfter(delay time.Duration) {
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
			p.signal(unix.SIGKILL)
		}
	}()
}
