package run

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/plugin-shim/plugin-shim/internal/launch/hosts"
	"github.com/plugin-shim/plugin-shim/internal/launch/shortdir"
	"github.com/plugin-shim/plugin-shim/internal/sys/environ"
	"github.com/plugin-shim/plugin-shim/internal/sys/executable"
	"github.com/plugin-shim/plugin-shim/internal/sys/finding"
	"github.com/plugin-shim/plugin-shim/internal/sys/proc"
)

// IsLink reports whether shim was started under a host's name.
func IsLink() bool {
	// shim's own processes are named shim whatever their file is called.
	return len(os.Args) > 0 && filepath.Base(os.Args[0]) != "shim" && IsHostName(os.Args[0])
}

// trailVar lists the programs that links have chosen on the way here, each as
// FILE:INVOCATION in hashes.
const trailVar = "SHIM_INTERNAL_TRAIL"

// maxVisits is how often one chain of links may choose the same front end.
const maxVisits = 8

// Link runs the real program of the link's name.
func Link(args []string) error {
	if link := proc.ExecutedAs(); isOptionalLink(link) && !asksForShim() {
		return stepAside(link, args)
	}
	path, env, err := findNext(args, IsAnyShim)
	if err != nil {
		return err
	}
	// By its full path: Terraform 0.11 and front ends look argv[0] up.
	return become(nil, path, append([]string{path}, args...), env)
}

// findNext returns the first program of the link's name that is not to be skipped, and its environment.
//
// That may be a front end that comes straight back here.
// So a front end that has already been run with the same directory and arguments is
// skipped, if PATH has another program of its name. A real host is never skipped.
func findNext(args []string, skip func(path string) bool) (path string, env []string, err error) {
	name, trail := filepath.Base(os.Args[0]), strings.Fields(os.Getenv(trailVar))
	dir, _ := os.Getwd()
	invocation := shortdir.Hash(strings.Join(append([]string{dir}, args...), "\x00"))
	visit := func(path string) string { return shortdir.Hash(path) + ":" + invocation }
	unusable := func(path string) bool {
		visits := strings.Count(os.Getenv(trailVar), shortdir.Hash(path)+":")
		return skip(path) || visits >= maxVisits && !isHost(path)
	}
	cameBack := func(path string) bool { return slices.Contains(trail, visit(path)) && !isHost(path) }
	path, err = executable.LookUp(name, func(path string) bool { return unusable(path) || cameBack(path) })
	if err != nil {
		path, err = executable.LookUp(name, unusable)
	}
	if err != nil {
		return "", nil, &finding.Finding{
			Cause:  fmt.Sprintf("%s is a link to shim, and no real %[1]s is on PATH", name),
			Remedy: "install it, or add its directory to PATH", Status: finding.StatusNotFound,
		}
	}
	env = environ.Without(os.Environ(), trailVar)
	if !isHost(path) {
		env = append(env, trailVar+"="+strings.Join(append(trail, visit(path)), " "))
	}
	return path, env, nil
}

func isHost(path string) bool { return hosts.Classify(hosts.ReadProgram(path, path), nil).IsHost() }

// IsAnyShim reports whether path leads to shim, of whichever build. One PATH may have the links of two installs.
func IsAnyShim(path string) bool {
	return isShim(path) || executable.ReadBuild(path).Package == "github.com/plugin-shim/plugin-shim/cmd/shim"
}
