package policy

import (
	"path"
	"strings"
)

// MatchGlob matches *, ? and [...] as a shell does, except that a slash is a character like any other. A glob also
// matches its own text: a path from a variable may have a [ in it, and an audit asks whether a rule has PG[A-Z]* yet.
func MatchGlob(glob, name string) bool {
	ok, _ := path.Match(translate(glob), hideSlashes(name))
	return ok || glob == name
}

func matchAnyCase(glob, name string) bool {
	if !strings.ContainsAny(glob, `*?[\`) { // path.Match is slow, and a draft may list thousands of names
		return strings.EqualFold(glob, name)
	}
	return MatchGlob(strings.ToLower(glob), strings.ToLower(name))
}

func validGlob(glob string) bool {
	_, err := path.Match(translate(glob), "")
	return err == nil
}

// translate gives path.Match the shell's [!...] in its own spelling.
func translate(glob string) string { return strings.ReplaceAll(hideSlashes(glob), "[!", "[^") }

// hideSlashes keeps path.Match from stopping a wildcard at a slash. No path or name has a zero.
func hideSlashes(text string) string { return strings.ReplaceAll(text, "/", "\x00") }
