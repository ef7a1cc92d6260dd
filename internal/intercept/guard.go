package intercept

import (
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/sys/proc"
)

// ExitGuard may change the status as the first process exits. That is possible only before the call is made, so the
// process has to stop at each system call, which halves its speed. It does that only while the guard is armed.
type ExitGuard struct {
	root    int
	exiting func(status int) int

	isArmed atomic.Bool
	arming  chan chan struct{} // a request, which the tracer closes once it has carried it out
	over    chan struct{}      // the first process is exiting, or is traced no more
	end     func()
}

// armTimeout is for a process that is stopped, and so takes no signal.
const armTimeout = time.Second

// NewExitGuard returns a guard, not yet armed, for the process root. exiting returns the status to exit with.
func NewExitGuard(root int, exiting func(status int) int) *ExitGuard {
	g := &ExitGuard{root: root, exiting: exiting, arming: make(chan chan struct{}, 1), over: make(chan struct{})}
	g.end = sync.OnceFunc(func() { close(g.over) })
	return g
}

// Set arms the guard or disarms it, and returns once that holds. One goroutine at a time may call it, but no Program.
func (g *ExitGuard) Set(isArmed bool) {
	if wasArmed := g.isArmed.Swap(isArmed); wasArmed || !isArmed || proc.Closed(g.over) {
		return
	}
	done := make(chan struct{})
	select {
	case g.arming <- done:
	default: // an earlier request is still waiting
	}
	// Only the tracer can stop a thread, and only a tracee's event wakes it. Programs ignore this signal.
	_ = unix.Kill(g.root, unix.SIGURG)
	select {
	case <-done:
	case <-g.over:
	case <-time.After(armTimeout):
	}
}

// arm carries out a request, if there is one.
func (tr *tracer) arm() {
	if tr.Exit != nil && len(tr.Exit.arming) > 0 {
		tr.interruptThreads(tr.root)
		close(<-tr.Exit.arming)
	}
}
