package policy

import (
	"path"
	"slices"
	"strings"
	"unicode/utf8"
)

// MatchGlob matches *, ? and [...] as a shell does, except that a slash is a character like any other. A glob also
// matches its own text: a path from a variable may have a [ in it, and an audit asks whether a rule has PG[A-Z]* yet.
func MatchGlob(glob, name string) bool {
	if startsDiffer(glob, name) {
		return false
	}
	ok, _ := path.Match(translate(glob), hideSlashes(name))
	return ok || glob == name
}

func matchAnyCase(glob, name string) bool {
	return !startsDiffer(glob, name) && MatchGlob(strings.ToLower(glob), strings.ToLower(name))
}

// startsDiffer reports whether a name differs from a glob before the first wildcard, in either letter case. That
// settles most pairs at once. path.Match is slow, Kubernetes may set thousands of names, and a draft may list them.
func startsDiffer(glob, name string) bool {
	const caseBit = 'a' - 'A'
	for i := range min(len(glob), len(name)) {
		if c := glob[i]; c == '*' || c == '?' || c == '[' || c == '\\' || c|name[i] >= utf8.RuneSelf {
			return false
		} else if c|caseBit != name[i]|caseBit {
			return true
		}
	}
	return false
}

// matches reports whether one of the globs matches a name.
func matches(globs []string, name string) bool {
	return slices.ContainsFunc(globs, func(glob string) bool { return MatchGlob(glob, name) })
}

// matchesAnyCase is matches without regard to letter case.
func matchesAnyCase(globs []string, name string) bool {
	return slices.ContainsFunc(globs, func(glob string) bool { return matchAnyCase(glob, name) })
}

func validGlob(glob string) bool {
	_, err := path.Match(translate(glob), "")
	return err == nil
}

// translate gives path.Match the shell's [!...] in its own spelling.
func translate(glob string) string { return strings.ReplaceAll(hideSlashes(glob), "[!", "[^") }

// hideSlashes keeps path.Match from stopping a wildcard at a slash. No path or name has a zero.
func hideSlashes(text string) string { return strings.ReplaceAll(text, "/", "\x00") }
