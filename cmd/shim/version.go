package main

import (
	_ "embed"
	"runtime/debug"
	"strconv"
	"strings"
)

// version is set by the linker, from packaging/version.
var version string

// recorded starts the version of a commit whose tags can't be seen: it is the last release and "+", or the first one
// and "~" until that is made. In a source tarball it is the whole version.
//
//go:embed version.txt
var recorded string

func buildVersion() string {
	if version != "" {
		return version
	}
	module := ""
	if info, ok := debug.ReadBuildInfo(); ok {
		module = info.Main.Version
	}
	return fromModule(module, strings.TrimSpace(recorded))
}

// fromModule turns the version that Go gives a commit into the one that packaging/version gives it.
func fromModule(module, recorded string) string {
	if !strings.HasSuffix(recorded, "~") && !strings.HasSuffix(recorded, "+") {
		return recorded
	}
	module, isKnown := strings.CutPrefix(strings.TrimSuffix(module, "+dirty"), "v")
	if !isKnown {
		return recorded + "devel"
	}
	// An untagged commit's ends with its time and 12 digits of its id: see "Pseudo-versions" in Go's module reference.
	const stampLen = len("20060102150405-0123456789ab")
	base, stamp := module[:max(0, len(module)-stampLen)], module[max(0, len(module)-stampLen):]
	time, id, _ := strings.Cut(stamp, "-")
	if _, err := strconv.ParseUint(time, 10, 64); err != nil || len(time) != 14 || len(id) != 12 {
		return fromTag(module)
	}
	stamp = time + ".g" + id[:7]
	if next, ok := strings.CutSuffix(base, "-0."); ok { // it follows a release, and Go has added 1 to that
		dot := strings.LastIndex(next, ".") + 1
		patch, _ := strconv.Atoi(next[dot:])
		return next[:dot] + strconv.Itoa(patch-1) + "+" + stamp
	}
	if candidate, ok := strings.CutSuffix(base, ".0."); ok {
		return fromTag(candidate) + "+" + stamp
	}
	return recorded + stamp
}

func fromTag(tag string) string {
	return strings.ReplaceAll(strings.Replace(tag, "-", "~", 1), "-", ".")
}
