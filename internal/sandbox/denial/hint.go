package denial

import (
	"cmp"
	"fmt"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/plugin-shim/plugin-shim/internal/sys/paths"
)

// This file works out the line of a policy that would allow what was denied.

// Line is the line of a policy that would allow it, or "" if there is none.
func (d Denial) Line() string {
	if d.Kind == Cut || d.Kind == Unknown {
		return ""
	}
	return fmt.Sprintf("%s = [%q]", d.Key, d.Entry)
}

// Remedy says how to allow it.
func (d Denial) Remedy() string {
	if d.Kind == Unknown {
		return `remove that cause, or put denials = "off" in the rule at ` + d.Rule
	}
	return strings.TrimPrefix(fmt.Sprintf("%s; to allow it, add %s to the rule at %s", d.Note, d.Line(), d.Rule), "; ")
}

func (p *Plugin) describe(l Layer, u Use) *Denial {
	d := p.entryFor(u)
	d.Plugin, d.Rule = p.Name, l.Where
	switch replaced := p.replaced(l, u); {
	case replaced != "" && u.Key == "create":
		d.Note, d.Entry = "the directory was missing when the plugin started, or has been replaced", p.spell(replaced, u.Relative)
	case replaced != "":
		d.Note, d.Entry = replaced+" was replaced or made after the plugin started, so name its directory", p.spell(path.Dir(replaced), u.Relative)
	case u.Needs != "" && u.Asked != u.What:
		d.Note = "it was reached through a link, as " + u.Asked
	case u.Kind == Connect:
		p.explainConnect(u, &d)
	case u.Kind == Variable:
		d.Note = u.Note
	}
	if d.Key == "create" && u.Needs != u.What && !p.Allows(l, u) { // that directory is there
		d.Key = "write"
	}
	d.Entry = paths.Abbreviate(d.Entry, p.Home, "~")
	return &d
}

// replaced returns the path by which a layer was meant to allow u, or "". Landlock
// holds on to the file that a path led to at the start, not to the name.
func (p *Plugin) replaced(l Layer, u Use) string {
	if u.Kind == Read && slices.Contains(l.Links, u.Asked) {
		return u.Asked
	} else if u.Needs == "" || !p.Allows(l, u) {
		return ""
	}
	given := l.Write
	if u.Kind == Read {
		given = slices.Concat(l.Read, l.Write)
	}
	for _, entry := range given {
		if paths.Contains(paths.InDir(p.Dir, entry), u.Needs) {
			return paths.InDir(p.Dir, entry)
		}
	}
	return u.Needs // it is in the base
}

func (p *Plugin) entryFor(u Use) Denial {
	d := Denial{Kind: u.Kind, What: u.What, Count: 1, Key: cmp.Or(u.Key, string(u.Kind)), Entry: u.What}
	switch before, _, isRotated := strings.Cut(u.Needs, "/..20"); {
	case u.Kind == Variable:
		d.Key = "env"
	case isRotated: // Kubernetes keeps each version of a volume in such a directory
		d.Entry = p.spell(before, u.Relative)
	case u.Needs != "":
		d.Entry = p.spell(u.Needs, u.Relative)
	}
	return d
}

// spell makes a path relative where that is how the plugin would find it in another checkout.
func (p *Plugin) spell(file string, relative bool) string {
	rel, err := filepath.Rel(p.Dir, file)
	isProject := p.Dir != "/" && p.Dir != p.Home
	if err == nil && (relative || isProject && paths.Contains(p.Dir, file)) && !paths.Contains(file, p.Home) {
		return rel
	}
	return file
}
