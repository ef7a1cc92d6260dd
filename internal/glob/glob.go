// Package glob matches plugins' file names against the globs of --offline.
package glob

import (
	"fmt"
	"path"
	"strings"
)

// Check refuses a glob that could never match, and so would isolate nothing.
func Check(pattern string) error {
	if strings.Contains(pattern, "/") {
		return fmt.Errorf("the glob %q has a slash, but globs match file names", pattern)
	}
	if _, err := path.Match(translate(pattern), ""); err != nil {
		return fmt.Errorf("the glob %q is malformed", pattern)
	}
	return nil
}

// Matching returns the patterns that name matches, ignoring letter case.
func Matching(patterns []string, name string) (matching []string) {
	for _, pattern := range patterns {
		if ok, _ := path.Match(translate(pattern), strings.ToLower(name)); ok {
			matching = append(matching, pattern)
		}
	}
	return matching
}

// translate gives path.Match the shell's [!...] in its own spelling.
func translate(pattern string) string {
	return strings.ReplaceAll(strings.ToLower(pattern), "[!", "[^")
}
