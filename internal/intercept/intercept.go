// Package intercept is the watcher: a process that traces a stock host and
// turns each plugin launch into a launch of the wrapper.
//
// A traced program can't gain privilege or be debugged, so the watcher lets go
// of everything else that a host starts, before its execve.
package intercept

import "github.com/hashicorp/go-hclog"

// Config tells the watcher what to trace and what to do with a plugin.
type Config struct {
	Hosts Hosts
	// Follow traces other programs too, down to the hosts that they start.
	Follow bool
	// Strict kills a plugin that can't be redirected. Otherwise it runs bare.
	Strict bool
	// Isolating lets no traced process get out from under the watcher: that
	// stays until the last has ended, and they die if it is killed.
	Isolating bool
	// Redirect says how to start a plugin.
	Redirect func(Launch) Redirection
	// Inherited is handed to a `shim run` below this one, which takes over.
	Inherited []string
	// Ending is called once: when the first process is let go, or as it exits and
	// before its parent hears of that. complete says that every plugin launch has
	// passed this watcher.
	Ending func(sawHost, complete bool)
	// Warn shows the user a problem.
	Warn   func(error)
	Logger hclog.Logger
}

// Launch is a host's attempt to execute a plugin.
type Launch struct {
	Path, Argv0, TmpDir string
}

// Redirection is what to execute instead. The plugin's path and arguments are
// appended to Argv.
type Redirection struct {
	Path string
	Argv []string
	Env  []string // KEY=VALUE entries to set
}
