package watch

import (
	"errors"
	"fmt"

	"github.com/plugin-shim/plugin-shim/internal/sandbox/audit"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/denial"
	"github.com/plugin-shim/plugin-shim/internal/sys/finding"
)

// writeDraft ends an audit. It returns false if the run has to fail, whatever the host's status.
func (w *watcher) writeDraft(uses []denial.Denial) (ok bool) {
	summary, err := audit.Write(w.Audit, uses)
	if err != nil {
		show(finding.Render(fmt.Errorf("the audit was not written: %w", err)))
	} else if w.Warns() {
		show(finding.Render(errors.New(summary)))
	}
	return true
}
