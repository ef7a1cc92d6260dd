// Package environ handles what a command is given as text: environments held as KEY=VALUE lists, and words as a shell
// quotes them. It builds on every system.
package environ

import (
	"fmt"
	"slices"
	"strings"
)

// Key is the name in a KEY=VALUE entry.
func Key(entry string) string {
	key, _, _ := strings.Cut(entry, "=")
	return key
}

// Get returns the last value of key, the one that os/exec would pass on.
func Get(env []string, key string) string {
	for _, entry := range slices.Backward(env) {
		if len(entry) > len(key) && entry[len(key)] == '=' && entry[:len(key)] == key {
			return entry[len(key)+1:]
		}
	}
	return ""
}

// Keep returns the entries of env whose keys are wanted.
func Keep(env []string, wanted func(key string) bool) []string {
	kept := make([]string, 0, len(env)+16) // callers add a few, and an environment may have thousands
	for _, entry := range env {
		if wanted(Key(entry)) {
			kept = append(kept, entry)
		}
	}
	return kept
}

// Without returns a copy of env that lacks the keys.
func Without(env []string, keys ...string) []string {
	return Keep(env, func(key string) bool { return !slices.Contains(keys, key) })
}

// With returns a copy of env in which the KEY=VALUE entries are set.
func With(env []string, entries ...string) []string {
	var keys []string
	for _, entry := range entries {
		keys = append(keys, Key(entry))
	}
	return append(Without(env, keys...), entries...)
}

// AsPath returns a name of a file that no program will look up on PATH or take
// for a flag.
func AsPath(file string) string {
	if !strings.Contains(file, "/") || strings.HasPrefix(file, "-") {
		return "./" + file
	}
	return file
}

// NotInName reports whether a character can't be part of a variable's name.
func NotInName(r rune) bool {
	return r != '_' && (r < '0' || r > '9') && (r < 'A' || r > 'Z') && (r < 'a' || r > 'z')
}

// InternalPrefix starts the variables that are for shim's own processes.
const InternalPrefix = "SHIM_INTERNAL_"

// IsInternal reports whether key is for shim's own processes.
func IsInternal(key string) bool { return strings.HasPrefix(key, InternalPrefix) }

// Has reports whether key is set, even to nothing.
func Has(env []string, key string) bool {
	return slices.ContainsFunc(env, func(entry string) bool { return Key(entry) == key })
}

// ParseSwitch reads the value of a variable or a flag that is on or off.
func ParseSwitch(value string) (bool, error) {
	switch strings.ToLower(strings.TrimSpace(value)) {
	case "1", "true", "yes", "on":
		return true, nil
	case "0", "false", "no", "off":
		return false, nil
	}
	return false, fmt.Errorf("%q is not true or false", value)
}
