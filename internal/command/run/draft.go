package run

import (
	"github.com/plugin-shim/plugin-shim/internal/command/settings"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/audit"
)

// checkDraft finds, before the host starts, what would keep the audit from being written.
func checkDraft(c *settings.Config) error { return audit.Check(c.Audit) }
