package executable

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/plugin-shim/plugin-shim/internal/sys/environ"
	"github.com/plugin-shim/plugin-shim/internal/sys/finding"
)

// This file finds a program on PATH, and reads what a tracer has to know of it: its build and its privileges.

// defaultPath serves a wrapper whose host has stripped the environment.
const defaultPath = "/usr/local/bin:/usr/bin:/bin"

// LookUp finds a program as a shell would, but passes over what skip rejects.
// skip may be nil.
func LookUp(name string, skip func(path string) bool) (string, error) {
	if strings.Contains(name, "/") {
		return name, nil
	}
	var unfit string
	for _, dir := range filepath.SplitList(cmp.Or(os.Getenv("PATH"), defaultPath)) {
		path := environ.AsPath(filepath.Join(dir, name))
		if info, err := os.Stat(path); err != nil || info.IsDir() || skip != nil && skip(path) {
			continue
		}
		if _, err := exec.LookPath(path); err == nil {
			return path, nil
		}
		unfit = cmp.Or(unfit, path)
	}
	if unfit != "" {
		return unfit, nil // executing it will name the cause
	}
	return "", &finding.Finding{
		Kind: finding.ErrNotFound, Status: finding.StatusNotFound,
		Cause: fmt.Sprintf("%q is not on PATH", name), Remedy: "install it, or give its path",
	}
}
