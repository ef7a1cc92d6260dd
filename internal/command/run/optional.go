package run

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/plugin-shim/plugin-shim/internal/command/settings"
	"github.com/plugin-shim/plugin-shim/internal/sys/environ"
	"github.com/plugin-shim/plugin-shim/internal/sys/executable"
	"github.com/plugin-shim/plugin-shim/internal/sys/paths"
)

// This file is for the optional links, PREFIX/lib/plugin-shim/optional/HOST/HOST. The packages put those on the PATH
// of every login shell, so they must change nothing until the user asks for shim.

func isOptionalLink(path string) bool {
	return strings.HasSuffix(filepath.Dir(filepath.Dir(path)), "/plugin-shim/optional")
}

// asksForShim reports whether the environment has a setting that must not be passed over.
func asksForShim() bool {
	env := os.Environ()
	isSet := func(name string) bool { return strings.TrimSpace(environ.Get(env, name)) != "" }
	return environ.Has(env, "SHIM_POLICY") || settings.Enclosing(env) != "" ||
		slices.ContainsFunc([]string{"TF_PLUGIN_WRAPPER", "SHIM_OFFLINE", "SHIM_TMPFS", "SHIM_AUDIT"}, isSet)
}

// LeadsThroughShim reports whether executing path, with this environment, does shim run.
func LeadsThroughShim(path string) bool {
	return IsAnyShim(path) && (!isOptionalLink(path) || asksForShim())
}

// stepAside executes what would have run if the optional link were not on PATH.
func stepAside(link string, args []string) error {
	dirs := filepath.SplitList(os.Getenv("PATH"))
	isOwnDir := func(dir string) bool { return filepath.Clean(dir) == filepath.Dir(link) }
	own := slices.IndexFunc(dirs, isOwnDir)
	path, env, err := findNext(args, func(path string) bool {
		// A version manager that comes before the link has had its turn.
		place := slices.IndexFunc(dirs, func(dir string) bool { return filepath.Clean(dir) == filepath.Dir(path) })
		return isOptionalLink(path) || place < own && !isHost(path)
	})
	if err != nil {
		return err
	}
	if own >= 0 && environ.Has(env, trailVar) { // a front end, which needs no trail if it can't find the link
		env = environ.With(os.Environ(), "PATH="+strings.Join(slices.DeleteFunc(dirs, isOwnDir), ":"))
	}
	if i := slices.Index(env, "_="+link); i >= 0 { // where the shell found the command
		env[i] = "_=" + path
	}
	argv := append([]string{os.Args[0]}, args...)
	if paths.SameFile(argv[0], link) && strings.Contains(argv[0], "/") {
		argv[0] = path
	}
	err = syscall.Exec(path, argv, env)
	if file := executable.Inspect(path); !errors.Is(err, syscall.ENOEXEC) || file.Format != executable.Text {
		return executable.CantStart(file, err)
	}
	return syscall.Exec("/bin/sh", append([]string{"sh", path}, args...), env) // as a shell does without a #! line
}
