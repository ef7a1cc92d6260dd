package denial

import (
	"path/filepath"

	"github.com/plugin-shim/plugin-shim/internal/sandbox/policy"
	"github.com/plugin-shim/plugin-shim/internal/sys/paths"
)

// Audit returns what a draft has to allow for u, or nil. For a file, the result's What is the
// real path of its Entry. isNew reports whether a file has changed since the plugin started.
func (p *Plugin) Audit(u Use, isNew func(path string) bool) *Denial {
	if p.Auditor == "" || p.Allows(Layer{Rule: policy.Rule{HasConnect: true}, Withheld: p.Withheld}, u) ||
		p.isHarmless(u) || p.Has(func(l Layer) bool { return p.Matches(l.Ignore, u) }) {
		return nil
	}
	// A rule for one file does not hold for a file that is made or replaced later.
	if dir := filepath.Dir(u.Needs); u.Kind == Read && dir != "/" && !paths.Contains(dir, p.Home) && isNew(u.Needs) {
		u.Needs = dir
	}
	// A relative path that passes through HOME or / has left the project, as after a cd.
	common := p.Dir
	for !paths.Contains(common, u.Needs) && common != filepath.Dir(common) {
		common = filepath.Dir(common)
	}
	u.Relative = u.Relative && common != "/" && !paths.Contains(common, p.Home)

	d := p.entryFor(u)
	d.Plugin, d.Dir = p.Path, p.Dir
	if u.Needs != "" {
		d.What = paths.InDir(p.Dir, d.Entry)
	}
	return &d
}
