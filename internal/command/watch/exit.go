package watch

import (
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/plugin-shim/plugin-shim/internal/intercept"
	"github.com/plugin-shim/plugin-shim/internal/launch/hosts"
	"github.com/plugin-shim/plugin-shim/internal/sys/finding"
	"github.com/plugin-shim/plugin-shim/internal/sys/wire"
)

// This file makes an audited command fail if its draft is lost. To guard an exit slows a process down. Terraform and
// Terragrunt wait for their providers to end, so their exit is guarded only from the end of one until the next starts.

// MayExitAnyTime is true for any other program. It is also true if only the outer watcher hears of the plugins.
func (p *program) MayExitAnyTime() bool {
	waits := p.terraform && p.kind.IsHost() || p.kind == hosts.Terragrunt
	return !waits || p.w.endsOuterAudit()
}

// endsOuterAudit reports whether this run has taken the place of an audited command. The audit's own watcher then no
// longer traces that process, and can't change its status.
func (w *watcher) endsOuterAudit() bool { return w.Outer.HandsOverRoot && w.Outer.Auditor != "" }

// auditExit keeps track of the supervisors of audited plugins.
type auditExit struct {
	guard *intercept.ExitGuard // nil if there is no audit

	mu      sync.Mutex
	running map[int]bool // by pid
}

// set is told when a supervisor's plugin is about to start, and again before its host can see that it has ended.
func (e *auditExit) set(supervisor int, isRunning bool) (wasRunning bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	wasRunning = e.running[supervisor]
	if isRunning {
		e.running[supervisor] = true
	} else {
		delete(e.running, supervisor)
	}
	if isRunning != wasRunning {
		e.guard.Set(len(e.running) == 0)
	}
	return wasRunning
}

// hungUp is called when a process closes a connection on which it has said nothing. A supervisor holds one open
// until it has reported its plugin's end, unless it is killed.
func (w *watcher) hungUp(sender int) {
	if wasRunning := w.exit.set(sender, false); wasRunning {
		w.draftFailed.Store(true)
		w.showOnce(finding.Render(errors.New("the audit lacks what a plugin used, as the process that traced it was killed")))
	}
}

// auditTimeout is how long an audited host is kept from exiting, for the supervisors of plugins that it has just ended.
const auditTimeout = time.Second

// rootExiting ends an audit while the status can still show that its draft was not written. Plugins that
// the host has left running end only after it, so such a run ends as usual.
func (w *watcher) rootExiting(status int) int {
	if w.endsOuterAudit() {
		if err := wire.Send(w.Outer.Auditor, Notice{}); err != nil {
			w.draftFailed.Store(true)
			show(finding.Render(fmt.Errorf("the audit was not written, as its watcher is gone: %w", err)))
		}
	}
	if allEnded := w.notices.AwaitLaunches(auditTimeout); allEnded {
		w.end(status)
	}
	if w.draftFailed.Load() && !hosts.Failed(w.args, status) {
		return finding.StatusFailed
	}
	return status
}
