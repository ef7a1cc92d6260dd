// Package paths compares and joins paths as text, resolves them, and reads regular files.
package paths

import (
	"path/filepath"
	"slices"
	"strings"
)

// InDir returns the clean name of path for a process outside dir.
func InDir(dir, path string) string {
	if dir == "" || filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(dir, path)
}

// Contains reports whether the clean path is dir or lies below it.
func Contains(dir, path string) bool {
	rest, ok := strings.CutPrefix(path, strings.TrimSuffix(dir, "/"))
	return ok && dir != "" && path != "" && (rest == "" || rest[0] == '/')
}

// Covers reports whether one of a rule's paths contains path. The relative ones start at dir.
func Covers(rule []string, dir, path string) bool {
	return slices.ContainsFunc(rule, func(one string) bool { return Contains(InDir(dir, one), path) })
}

// Abbreviate writes name in place of dir, if that contains path.
func Abbreviate(path, dir, name string) string {
	if dir == "/" || !Contains(dir, path) {
		return path
	}
	return name + path[len(dir):]
}
