package policy

import (
	"slices"
	"strings"

	"github.com/plugin-shim/plugin-shim/internal/sys/environ"
)

// This file says which variables a rule gives, and which it withholds on purpose.

// Inherited is what the top of the file says about variables. A rule's own entries win over it.
type Inherited struct {
	Env      []string `json:",omitempty"`
	Withhold []string `json:",omitempty"`
	Ignores  int      `json:",omitempty"` // how many entries at the start of the rule's Ignore come from there
}

// Keeps reports whether env gives a variable.
func (r Rule) Keeps(key string) bool {
	return matchesAnyCase(r.Env, key) ||
		matchesAnyCase(r.Top.Env, key) && !matchesAnyCase(r.Withhold, key) && !matchesAnyCase(r.Ignore[r.Top.Ignores:], key)
}

// Withholds reports whether withhold or ignore names a variable that env does not give.
func (r Rule) Withholds(key string) bool {
	isNamed := matchesAnyCase(r.Withhold, key) || matchesAnyCase(r.Top.Withhold, key) || matchesAnyCase(r.Ignore, key)
	return isNamed && !r.Keeps(key)
}

// Decides reports whether the rule gives a variable, withholds it on purpose, or sets it.
func (r Rule) Decides(key string) bool {
	isProxy := strings.HasSuffix(strings.ToUpper(key), "_PROXY") // clients read those in either letter case
	return r.Keeps(key) || r.Withholds(key) || slices.ContainsFunc(r.Set, func(set string) bool {
		return environ.Key(set) == key || isProxy && strings.EqualFold(environ.Key(set), key)
	})
}

// WithholdsByName is Withholds for an entry of withhold that is no glob.
func (r Rule) WithholdsByName(key string) bool {
	isKey := func(entry string) bool { return strings.EqualFold(entry, key) }
	return (slices.ContainsFunc(r.Withhold, isKey) || slices.ContainsFunc(r.Top.Withhold, isKey)) && !r.Keeps(key)
}

// WithholdsSomeOf reports whether a glob in env could give a variable that withhold or ignore names.
func (r Rule) WithholdsSomeOf(glob string) bool {
	start := func(glob string) string { return strings.ToLower(glob[:strings.IndexAny(glob+"*", "*?[")]) }
	return slices.ContainsFunc(slices.Concat(r.Withhold, r.Top.Withhold, r.Ignore), func(entry string) bool {
		if !strings.ContainsAny(entry, "*?[") || !strings.ContainsAny(glob, "*?[") {
			return matchAnyCase(glob, entry) || matchAnyCase(entry, glob)
		}
		isPathOrServer, a, b := strings.ContainsAny(entry, "/.:"), start(entry), start(glob)
		return !isPathOrServer && (strings.HasPrefix(a, b) || strings.HasPrefix(b, a))
	})
}
