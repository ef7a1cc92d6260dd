package denial

import (
	"cmp"
	"path/filepath"

	"github.com/plugin-shim/plugin-shim/internal/sandbox/policy"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/suggest"
	"github.com/plugin-shim/plugin-shim/internal/sys/paths"
)

// Guess is the kind, in an audit, of a variable that the plugin only may read.
const Guess Kind = "guess"

// Audit returns what a draft has to allow for u, or nil. For a file, the result's What is the real path that a rule
// has to cover. Its Entry is the same, but relative to Dir if the plugin gave it so.
// isNew reports whether a file has changed since the plugin started.
func (p *Plugin) Audit(u Use, isNew func(path string) bool) *Denial {
	if p.Auditor == "" || p.Allows(Layer{Rule: policy.Rule{HasConnect: true}, Withheld: p.Withheld}, u) ||
		p.isHarmless(u) || p.Has(func(l Layer) bool { return p.Matches(l.Ignore, u) }) {
		return nil
	}
	d := &Denial{Plugin: p.Path, Dir: p.Dir, Kind: u.Kind, Key: u.key(), What: cmp.Or(u.path(), u.What), Count: 1}
	switch dir := filepath.Dir(d.What); {
	case u.Kind == Variable && u.Note != "":
		d.Kind = Guess
	case u.Kind == Write && suggest.IsIndex(u.What):
		d.Key, d.What = "ignore", filepath.Dir(u.What)+"/index.lock"
	case u.Kind == Read && dir != "/" && !paths.Contains(dir, p.Home) && isNew(d.What):
		d.What = dir // a rule for one file does not hold for a file that is made or replaced later
	}
	d.Entry = d.What
	if relative, err := filepath.Rel(p.Dir, d.What); err == nil && u.Relative {
		d.Entry = relative
	}
	return d
}
