package main

import (
	"cmp"
	"errors"
	"fmt"
	"hash/fnv"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/plugin-shim/plugin-shim/internal/diagnose"
	"github.com/plugin-shim/plugin-shim/internal/environ"
	"github.com/plugin-shim/plugin-shim/internal/settings"
)

// executable is the absolute path of this binary.
var executable = sync.OnceValues(func() (string, error) {
	if path, err := os.Executable(); err == nil {
		return path, nil
	}
	path, err := exec.LookPath(os.Args[0]) // there is no /proc
	if err != nil && !errors.Is(err, exec.ErrDot) {
		return "", errors.New("shim can't find its own file, as /proc is not mounted")
	}
	return filepath.Abs(path)
})

func sameFile(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(infoA, infoB)
}

// defaultPath serves a wrapper whose host has stripped the environment.
const defaultPath = "/usr/local/bin:/usr/bin:/bin"

// lookUp finds a program as a shell would, but passes over links to shim that
// stand in for a host, and whatever skip rejects.
func lookUp(name string, skip func(path string) bool) (string, error) {
	if strings.Contains(name, "/") {
		return name, nil
	}
	self, _ := executable()
	isHost := extraHosts().Named(name)
	var unfit string
	for _, dir := range filepath.SplitList(cmp.Or(os.Getenv("PATH"), defaultPath)) {
		path := filepath.Join(dir, name)
		if !strings.Contains(path, "/") {
			path = "./" + path
		}
		if info, err := os.Stat(path); err != nil || info.IsDir() || isHost && sameFile(path, self) || skip != nil && skip(path) {
			continue
		}
		if _, err := exec.LookPath(path); err == nil {
			return path, nil
		} else if unfit == "" {
			unfit = path
		}
	}
	if unfit != "" {
		return unfit, nil // executing it will name the cause
	}
	return "", &diagnose.Finding{Cause: fmt.Sprintf("%q is not on PATH", name), Remedy: "install it, or give its path", Status: diagnose.StatusNotFound}
}

// isLink reports whether shim was started under a host's name.
func isLink() bool {
	// The watcher and the helper are named shim whatever their file is called.
	return len(os.Args) > 0 && filepath.Base(os.Args[0]) != "shim" && extraHosts().Named(os.Args[0])
}

// trailVar lists the programs that links have chosen on the way here, each as
// FILE:INVOCATION in hashes.
const trailVar = "SHIM_INTERNAL_TRAIL"

// maxVisits allows a host to run itself from provisioners this many levels deep.
const maxVisits = 8

// runLink runs the real program of the link's name.
//
// That may be a version manager's script, or another copy of shim, that comes
// straight back here. So a program is passed over once it has been chosen for
// the very same invocation, or too often for any.
func runLink(args []string) error {
	name, trail := filepath.Base(os.Args[0]), strings.Fields(os.Getenv(trailVar))
	dir, _ := os.Getwd()
	invocation := hash(append([]string{dir}, args...)...)
	path, err := lookUp(name, func(path string) bool {
		file := hash(path) + ":"
		return slices.Contains(trail, file+invocation) || strings.Count(strings.Join(trail, " "), file) >= maxVisits
	})
	if err != nil {
		return &diagnose.Finding{
			Cause:  fmt.Sprintf("%s is a link to shim, and no real %[1]s is on PATH", name),
			Remedy: "install it, or add its directory to PATH", Status: diagnose.StatusNotFound,
		}
	}
	env := environ.With(os.Environ(), trailVar+"="+strings.Join(append(trail, hash(path)+":"+invocation), " "))
	// By its full path: Terraform 0.11 and version managers look argv[0] up.
	return run(&settings.Settings{}, path, append([]string{path}, args...), env)
}

func hash(texts ...string) string {
	h := fnv.New64a()
	_, _ = h.Write([]byte(strings.Join(texts, "\x00")))
	return fmt.Sprintf("%016x", h.Sum64())
}
