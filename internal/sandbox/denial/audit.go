package denial

import (
	"cmp"
	"os"
	"path/filepath"
	"strings"

	"github.com/plugin-shim/plugin-shim/internal/sandbox/confine"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/policy"
)

// Audit returns what a draft has to allow for u, or nil. For a file, the result's What is the real path that a rule
// has to cover. Its Entry is the same, but relative to Dir if the plugin gave it so.
func (p *Supervised) Audit(u Use) *Denial {
	if p.Auditor == "" || p.Allows(Layer{Rule: policy.Rule{HasConnect: true}}, u) ||
		u.Kind == Read && u.Key == "" && (p.inBaseNow(u) || confine.IsListable(u.What)) ||
		isHarmless(u) || p.Has(func(l Layer) bool { return p.Ignores(l, u) }) {
		return nil
	}
	u.ByName = u.ByName && !p.wasTemporary(u.What)
	key, path := p.narrowest(u)
	d := &Denial{Plugin: p.Path, Dir: p.Dir, Kind: u.Kind, Key: key, What: cmp.Or(path, u.What), Count: 1}
	switch {
	case u.Key == "ignore" && u.Kind != Connect:
		d.Note = NeedsNoConfinement
	case u.Kind == Write && isIndex(u.What):
		d.Key, d.What = "ignore", filepath.Dir(u.What)+"/index.lock"
	case u.Kind == Write:
		p.noteChange(u, key, path)
	case u.Executes && !p.isCreated(u.Needs):
		d.What = lasting(d.What)
	}
	d.Entry = d.What
	if relative, err := filepath.Rel(p.Dir, d.What); err == nil && u.Relative {
		d.Entry = relative
	}
	return d
}

// narrowest returns the key and the path that would allow u. A file that is made or removed is listed by its name where
// its directory holds too much, such as the configuration.
func (p *Supervised) narrowest(u Use) (key, path string) {
	if u.ByName && (Place{Dir: p.Dir, Home: p.Home}).IsBroad(WriteKey, u.Needs) {
		return WriteKey, u.What
	}
	return u.key(), u.path()
}

// wasTemporary reports whether a file that the plugin has made is gone again, and has a name such as out.1234, which
// will differ in the next run.
func (p *Supervised) wasTemporary(file string) bool {
	if !p.renewed[file] || !strings.ContainsAny(filepath.Base(file), "0123456789") {
		return false
	}
	_, err := os.Lstat(file)
	return err != nil
}

func (p *Supervised) noteChange(u Use, key, path string) {
	if p.filled == nil {
		p.filled, p.renewed = map[string]bool{}, map[string]bool{}
	}
	if len(p.filled)+len(p.renewed) > MaxAudited {
		return
	} else if key == CreateKey {
		p.filled[path] = true
	} else if u.ByName {
		p.renewed[path] = true
	}
}

// isCreated reports whether the draft has a directory in create that holds a file, and that stays in its place.
func (p *Supervised) isCreated(file string) (found bool) {
	for ; file != filepath.Dir(file); file = filepath.Dir(file) {
		found = p.filled[file] || found
		found = found && !p.renewed[file]
	}
	return found
}
