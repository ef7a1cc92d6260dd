package denial

import (
	"slices"
	"strings"

	"github.com/plugin-shim/plugin-shim/internal/sandbox/policy"
)

// This file is about variables. All those that a reader would miss are one denial, so that one edit settles them.

// Choice is the kind, in an audit, of a variable that a person has to give or withhold.
const Choice Kind = "choice"

// nameSeparator stands between the names in the What of a denial.
const nameSeparator = ", "

// undecided returns the names of a use that a layer withholds without saying so.
func (l Layer) undecided(u Use) []string {
	return slices.DeleteFunc(slices.Clone(u.Names), func(name string) bool {
		_, isUndecided := slices.BinarySearch(l.Undecided, name)
		return !isUndecided
	})
}

// describeVariables names the variables, and the entries that would decide them.
func (p *Supervised) describeVariables(l Layer, u Use, d *Denial) {
	var names, entries []string
	for _, name := range l.undecided(u) {
		entry := policy.SpellVariable(name)
		names = append(names, entry)
		if !slices.Contains(p.Own, name) {
			entry = policy.EnvEntry(l.Rule, name)
		}
		entries = append(entries, entry)
	}
	d.What, d.Note, d.HasWithhold = strings.Join(names, nameSeparator), u.Note, len(l.Withhold) > 0
	d.Entry = strings.Join(slices.Compact(slices.Sorted(slices.Values(entries))), nameSeparator)
}

// variablesLine returns the line that puts the denial's variables in env or in withhold.
func (d Denial) variablesLine(key string) string {
	return PolicyLine(key, strings.Split(d.Entry, nameSeparator)...)
}

// OneByOne returns denials with one for each variable, as programs get them.
func OneByOne(denials []Denial) (each []Denial) {
	for _, d := range denials {
		if d.Kind != Variable {
			each = append(each, d)
			continue
		}
		for name := range strings.SplitSeq(d.What, nameSeparator) {
			d.What, d.Entry = name, name
			each = append(each, d)
		}
	}
	return each
}
