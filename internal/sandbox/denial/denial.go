// Package denial says whether something that a plugin tried was denied by a policy,
// which line would allow it, and keeps the list of those denials.
package denial

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/plugin-shim/plugin-shim/internal/sys/finding"
)

// Kind is what sort of thing was denied.
type Kind string

// The kinds.
const (
	Read     Kind = "read"
	Write    Kind = "write"
	Connect  Kind = "connect"
	Variable Kind = "variable"
	// Call is a system call that no rule can allow, such as setuid.
	Call Kind = "call"
	// Unknown says that the supervisor could not tell what a call did. What gives the reason.
	Unknown Kind = "unknown"
	// Cut stands for all the denials that a full list has left out.
	Cut Kind = "cut"
)

// Denial is one thing that a plugin was denied. In an audit, it is one that an
// empty rule would have denied.
type Denial struct {
	Plugin string
	Unit   string `json:",omitempty"` // the directory of its Terragrunt unit, if Terragrunt runs it
	Kind   Kind
	What   string // an absolute path without links, variables' names or a destination
	Count  int

	Key, Entry  string // what to add to the rule
	Rule        string // where that is
	HasKey      bool   `json:",omitempty"` // the rule has Key already, and TOML takes each key once
	HasWithhold bool   `json:",omitempty"` // likewise, for a variable
	Note        string
	Dir         string `json:",omitempty"` // in an audit, where a relative Entry starts
}

func (d Denial) String() string {
	verb := map[Kind]string{
		Read: "reading", Write: "writing", Connect: "connecting to", Variable: "the variable",
		Call: "the system call", Unknown: "something that shim could not see, as",
	}[d.Kind]
	if d.Kind == Variable && strings.Contains(d.What, nameSeparator) {
		verb += "s"
	}
	return verb + " " + d.What
}

// Who names the plugin, with its unit.
func (d Denial) Who() string {
	if d.Unit == "" {
		return d.Plugin
	}
	return d.Plugin + " in the unit " + d.Unit
}

// How many different entries a Tally keeps for each plugin.
const (
	MaxListed  = 100
	MaxAudited = 20000
)

// Tally counts denials in bounded memory.
type Tally struct {
	Limit int      // for each plugin
	Items []Denial // in the order in which they came

	index map[identity]int
	sizes map[string]int
}

type identity struct {
	plugin, unit string
	kind         Kind
	what         string
}

// Add counts denials, and returns those by which the list has grown.
func (l *Tally) Add(denials ...Denial) (added []Denial) {
	if l.index == nil {
		l.index, l.sizes = map[identity]int{}, map[string]int{}
	}
	for _, d := range denials {
		i, known := l.index[identity{d.Plugin, d.Unit, d.Kind, d.What}]
		if !known && l.sizes[d.Plugin] >= l.Limit {
			d = Denial{Plugin: d.Plugin, Kind: Cut, Count: d.Count}
			i, known = l.index[identity{d.Plugin, "", Cut, ""}]
		}
		if known {
			l.Items[i].Count += d.Count
			continue
		}
		l.index[identity{d.Plugin, d.Unit, d.Kind, d.What}] = len(l.Items)
		l.Items, added = append(l.Items, d), append(added, d)
		l.sizes[d.Plugin]++
	}
	return added
}

// Drain returns what has been counted since it was last called.
func (l *Tally) Drain() (counted []Denial) {
	for i, d := range l.Items {
		if d.Count > 0 {
			counted, l.Items[i].Count = append(counted, d), 0
		}
	}
	return counted
}

// Text lays denials out for a terminal, plugin by plugin.
func Text(denials []Denial) string {
	var out strings.Builder
	var plugin string
	for _, d := range slices.SortedStableFunc(slices.Values(denials), func(a, b Denial) int {
		return cmp.Compare(a.Who(), b.Who())
	}) {
		if d.Who() != plugin {
			plugin = d.Who()
			out.WriteString("shim: the policy denied " + finding.Printable(plugin) + ":\n")
		}
		line := d.String()
		if d.Count > 1 && d.Kind != Variable { // those are counted at each launch
			line += fmt.Sprintf(" (%d times)", d.Count)
		}
		line += "; " + d.Remedy()
		if d.Kind == Cut {
			line = fmt.Sprintf("the list was cut here, and %d more denials are left out", d.Count)
		}
		out.WriteString("shim:   " + finding.Printable(line) + "\n")
	}
	return out.String()
}

// Announce is the line that tells of a denial as it happens.
func (d Denial) Announce() string {
	if d.Kind == Cut {
		return ""
	}
	return "shim: " + finding.Printable(fmt.Sprintf("%s was denied %s; %s", d.Who(), d, d.Remedy())) + "\n"
}
