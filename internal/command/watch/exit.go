package watch

import (
	"sync"
	"sync/atomic"

	"github.com/plugin-shim/plugin-shim/internal/intercept"
)

// auditExit says when an audited command may be about to exit with a draft to lose, so that its exit has to be
// guarded. That is from the end of a plugin until the start of the next, as Terraform waits for its providers to end.
type auditExit struct {
	guard *intercept.ExitGuard // nil if there is no audit
	// isSudden says that the exit may come at any time. Another host may kill its plugins, and not wait.
	isSudden atomic.Bool

	mu      sync.Mutex
	running int
}

// count is given 1 before an audited plugin starts, and -1 before its host can see that it has ended.
func (e *auditExit) count(change int) {
	if change == 0 || e.guard == nil {
		return
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.running += change
	e.guard.Set(e.running <= 0 || e.isSudden.Load())
}
