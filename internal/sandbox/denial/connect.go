package denial

import (
	"path"
	"strings"

	"github.com/plugin-shim/plugin-shim/internal/sandbox/network/destination"
)

// Lists returns the entries of connect, for each rule that has the key.
func (p *Plugin) Lists() (lists destination.Lists) {
	for _, l := range p.Layers {
		if l.HasConnect {
			lists = append(lists, l.Connect)
		}
	}
	return lists
}

// explainConnect adds to a denied destination why its line alone may not be enough.
func (p *Plugin) explainConnect(u Use, d *Denial) {
	switch {
	case strings.HasPrefix(u.What, "@"):
		d.Note, d.Key = "connect can't list that", "ignore"
	case p.Offline && !path.IsAbs(u.What):
		d.Note = "the plugin is offline, which has to be lifted too"
	default:
		d.Note = u.Note
	}
}
