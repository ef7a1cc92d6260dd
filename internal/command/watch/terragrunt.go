package watch

import (
	"fmt"
	"os"

	"github.com/plugin-shim/plugin-shim/internal/command/settings"
	"github.com/plugin-shim/plugin-shim/internal/intercept"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/policy"
	"github.com/plugin-shim/plugin-shim/internal/sys/finding"
)

// Terragrunt goes on with other units when one has failed, and may try that one again. So after a stop below a
// Terragrunt, no host there may start a command that changes things. An interrupt would not do: Terragrunt passes it
// on to the units that are under way.

// units is shared by a Terragrunt and all that descends from it. It belongs to the tracer.
type units struct{ stopped bool }

func (u *units) areStopped() bool { return u != nil && u.stopped }

// inheritedUnits is for a run that Terragrunt has started, as through a link.
func inheritedUnits(c settings.Config) *units {
	if c.Outer.AfterStop {
		return &units{stopped: true}
	}
	return nil
}

// Failing is called for the stopped host, and for each Terragrunt above it.
func (p *program) Failing() {
	if p.units != nil {
		p.units.stopped = true
	}
}

func (w *watcher) tellNotStarted(e intercept.Exec) {
	dir, _ := os.Readlink(e.View("/proc/self/cwd"))
	w.showOnce(finding.Render(fmt.Errorf("nothing more is changed in the unit %s, as this run has been stopped; "+
		"its host was killed before it ran", policy.FindAnchors().UnitOf(dir).Dir)))
}
