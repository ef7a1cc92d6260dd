package denial

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/plugin-shim/plugin-shim/internal/sys/paths"
)

// This file works out the line of a policy that would allow what was denied. suggest.go chooses and
// spells its entry, as it does for a draft.

// Line is the line of a policy that would allow it, or "" if there is none. Where nothing should allow
// it, that is a line with ignore.
func (d Denial) Line() string {
	if d.Kind == Cut || d.Kind == Unknown {
		return ""
	}
	if d.Kind == Variable {
		return d.variablesLine(d.Key)
	}
	return PolicyLine(d.Key, d.Entry)
}

// Remedy says how to allow it.
func (d Denial) Remedy() string {
	if d.Kind == Unknown {
		return `remove that cause, or put denials = "off" in the rule at ` + d.Rule
	}
	purpose := "to allow it"
	if d.Key == "ignore" {
		purpose = "if it can do without"
	}
	remedy := fmt.Sprintf("%s, add %s to the rule at %s", purpose, d.Line(), d.Rule)
	if d.HasKey {
		remedy += ", by extending the list that " + d.Key + " has there"
	}
	if d.Kind == Variable {
		remedy += "; if it can do without, add " + d.variablesLine("withhold")
	}
	if d.HasWithhold {
		remedy += ", by extending the list that withhold has there"
	}
	return joinNotes(d.Note, remedy)
}

// NeedsNoConfinement is said of what no rule that confines a plugin can allow.
const NeedsNoConfinement = "only confine = false allows that"

func joinNotes(notes ...string) string {
	return strings.Join(slices.DeleteFunc(notes, func(note string) bool { return note == "" }), "; ")
}

func (p *Supervised) describe(l Layer, u Use) *Denial {
	d := &Denial{Plugin: p.Name, Kind: u.Kind, What: u.What, Count: 1, Key: u.key(), Entry: u.What, Rule: l.Where}
	place := Place{Dir: p.Dir, Home: p.Home, Anchors: l.Anchors, Outputs: l.Outputs, Env: l.Env}
	switch u.Kind {
	case Variable:
		p.describeVariables(l, u, d)
	case Call:
		d.Note = NeedsNoConfinement
	case Connect:
		p.describeDestination(u, d, place)
	case Read, Write:
		p.describeFile(l, u, d, place)
	}
	d.HasKey = l.hasKey(d.Key)
	return d
}

func (p *Supervised) describeFile(l Layer, u Use, d *Denial, place Place) {
	if u.Key == "ignore" {
		d.Note = NeedsNoConfinement
		return
	}
	key, covered := place.Cover(p.narrowest(u))
	const late = " appeared or was replaced after the plugin started, and this works only in what was there before"
	switch replaced := p.replaced(l, u); {
	case replaced != "" && replaced != u.What && l.couldCreate(p.Dir, replaced):
		d.Note, key, covered = replaced+late, CreateKey, replaced
	case replaced != "":
		d.Note, key, covered = replaced+late, string(u.Kind), place.Nameable(lasting(path.Dir(replaced)))
	case u.Executes && lasting(u.Needs) != u.Needs:
		d.Note = u.Needs + late
		key, covered = place.Cover(ReadKey, lasting(u.Needs))
	case u.Asked != u.What:
		d.Note = "it was reached through a link, as " + u.Asked
	}
	if u.ByName && covered == u.What {
		d.Note = joinNotes(d.Note, "if that name differs in each run, have it write in a directory that is in create")
	}
	d.suggestPath(place, key, covered, u.Relative)
}

// couldCreate reports whether a directory is in the layer's write, but is not made at the launch.
func (l Layer) couldCreate(from, dir string) bool {
	return paths.Covers(l.Write, from, dir) && !paths.Covers(l.Create, from, dir)
}

func (l Layer) hasKey(key string) bool {
	return map[string]bool{
		"env": len(l.Env) > 0, "read": len(l.Read) > 0, "write": len(l.Write) > len(l.Create), "create": len(l.Create) > 0,
		"connect": l.HasConnect, "ignore": len(l.Ignore) > l.Top.Ignores,
	}[key]
}

// describeDestination fills in the entry of connect, and says why that alone may not be enough.
func (p *Supervised) describeDestination(u Use, d *Denial, place Place) {
	d.Note = u.Note
	isListable := !strings.HasPrefix(u.What, "@")
	switch {
	case path.IsAbs(u.What):
		d.Entry, isListable = place.SpellSocket(u.What)
	case isListable:
		if p.Offline {
			d.Note = "the plugin is offline, which has to be lifted too"
		}
		if choice := place.MetadataChoice(u.What); choice != "" {
			d.Note = joinNotes(d.Note, "that is "+choice)
		}
		d.Entry = destinationEntry(u.What)
		d.Note = joinNotes(d.Note, costNote(d.Entry, DestinationCost(d.Entry)))
	default: // an abstract socket
		d.Entry = strings.ReplaceAll(u.What, "$", "$$")
	}
	if !isListable {
		d.Key, d.Entry, d.Note = "ignore", Glob(d.Entry), "connect can't list that"
	}
}

func costNote(entry, cost string) string {
	if cost == "" {
		return ""
	}
	return fmt.Sprintf("with %s it can %s", Quote(entry), cost)
}

// suggestPath fills in the entry for a path, and says what that costs.
func (d *Denial) suggestPath(place Place, key, covered string, isRelative bool) {
	d.Key, d.Entry = key, place.Spell(covered, isRelative)
	var warning, advice string
	if key != ReadKey && path.Dir(d.What) == covered && place.IsBroad(key, covered) {
		out := place.Spell(path.Join(covered, "out"), isRelative)
		advice = fmt.Sprintf("the safe way is to have it write in a subdirectory, as in %s/%s, with %s",
			out, path.Base(d.What), PolicyLine(CreateKey, out))
	}
	switch danger := place.Danger(key, covered); {
	case d.Kind == Write && isIndex(d.What):
		d.Key, d.Entry, advice = "ignore", IndexLock, "git works without refreshing its index"
	case danger != "":
		warning = d.Line() + " " + danger
		d.Key, d.Entry = "ignore", Glob(place.Spell(d.What, isRelative))
	default:
		warning = costNote(d.Entry, place.Cost(key, covered))
	}
	d.Note = joinNotes(d.Note, advice, warning)
}

// replaced returns the path by which a layer was meant to allow u, or "". Landlock holds on to the file that a path
// led to at the start, and the supervisor can't make up for that in every call.
func (p *Supervised) replaced(l Layer, u Use) string {
	if u.Kind == Read && slices.Contains(l.Links, u.Asked) {
		return u.Asked
	} else if u.ByName = false; u.Needs == "" || !p.Allows(l, u) {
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

// key returns the key of a rule that would allow u.
func (u Use) key() string {
	if u.Kind == Variable {
		return "env"
	}
	return cmp.Or(u.Key, string(u.Kind))
}

// path returns the path that a rule has to cover for u, also in a later run, or "" if u is of no file.
func (u Use) path() string {
	volume, _, _ := strings.Cut(u.Needs, "/..20") // Kubernetes keeps each version of a volume in such a directory
	return volume
}
