// Package sandbox, with the folders below it, gives a plugin only the variables, files and network that it may have.
//
// Start with Decide, which works out what applies to one plugin, and Sandbox, through which package launcher starts it.
// policy reads the rules. helper and confine apply them. The supervisor sees what a confined plugin tries, through
// observe for files and network for connections. denial judges that, audit drafts a policy from it, and review warns
// of rules that give too much.
package sandbox

import (
	"cmp"
	"slices"

	"github.com/plugin-shim/plugin-shim/internal/launch/plugins"
	"github.com/plugin-shim/plugin-shim/internal/launch/shortdir"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/confine"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/denial"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/policy"
	"github.com/plugin-shim/plugin-shim/internal/sys/environ"
	"github.com/plugin-shim/plugin-shim/internal/sys/proc"
)

// Settings are those of shim's settings that concern isolation.
type Settings struct {
	Offline  []policy.Pattern
	Tmpfs    bool
	Policies []policy.Policy // the outermost first

	Watcher, Auditor string // the addresses that take denials and an audit's uses, or ""
	RunTmpDir        string // the real path of the run's TMPDIR
}

// Launch is the facts about a host's request to start a plugin.
type Launch struct {
	Path    string
	Env     []string
	Wrapper string // the program that is put before it, or ""

	RealPath string   // of the plugin's file, with links resolved
	Dir      string   // its working directory, likewise
	Home     string   // its HOME, likewise
	Files    []string // the files that its arguments name
	HostEnv  []string // that of the process that launches it; nil if that is not known

	// Nested says that a wrapper or a Go host already stands before the plugin.
	Nested bool
	// HostSockets is the directory that a Go host has made for its own sockets.
	HostSockets string
}

// Decision is the isolation of one launch.
type Decision struct {
	// Refusal says why the plugin must not start. If it is set, the rest may not be.
	Refusal error

	Plugin  plugins.Plugin
	Path    string   // the file to execute
	Env     []string // what is left of its variables
	RealDir string   // its working directory

	Offline, Tmpfs bool
	Confine        []confine.Access // one for each policy that confines it
	Create         []string         // directories to make first
	// Supervised is what its supervisor is told; nil if the plugin has none.
	Supervised *denial.Plugin
	// LeavesWatcher makes the watcher let go of the plugin, so that the supervisor can trace it.
	LeavesWatcher bool

	Matched []string      // the patterns of --offline that it matches
	Rules   []policy.Rule // one for each policy
}

// Isolated reports whether the plugin needs a Sandbox.
func (d Decision) Isolated() bool { return d.Offline || d.Tmpfs || d.NeedsOwnTmp() }

// NeedsOwnTmp reports whether the plugin is confined, or audited with the TMPDIR that a policy would give it.
func (d Decision) NeedsOwnTmp() bool { return len(d.Confine) > 0 || d.Supervised != nil }

// Decide works out the isolation of a launch.
func Decide(s Settings, l Launch) Decision {
	d := Decision{Plugin: plugins.Identify(l.Path), Path: l.Path, Env: l.Env, RealDir: l.Dir}
	d.matchOffline(s.Offline, l)
	layers, err := d.applyPolicies(s.Policies, l)
	if err != nil {
		d.Refusal = err
		return d
	}
	d.chooseSupervisor(s, l, layers)
	d.addOwnFiles(s, l)
	if shortdir.IsTmpfs(environ.Get(l.Env, "TMPDIR")) {
		// An outer wrapper's tmpfs will do, but an isolated plugin can't enter another process's.
		d.Tmpfs = s.Tmpfs && !l.Nested || d.Isolated()
	} else {
		d.Tmpfs = s.Tmpfs
	}
	return d
}

// matchOffline looks at every name that the plugin may go by, since one match
// too many only takes the network away. The command may be a shell or a sandbox
// that starts the plugin.
func (d *Decision) matchOffline(patterns []policy.Pattern, l Launch) {
	paths := append([]string{l.Path, l.RealPath}, l.Files...)
	for _, pattern := range patterns {
		if slices.ContainsFunc(paths, func(path string) bool {
			return path != "" && pattern.Matches(plugins.Identify(path))
		}) {
			d.Matched, d.Offline = append(d.Matched, string(pattern)), true
		}
	}
}

// addOwnFiles lets the plugin execute its own file and its wrapper, and reach its host if it has to call that.
func (d *Decision) addOwnFiles(s Settings, l Launch) {
	programs := []string{d.Path}
	if l.Wrapper != "" {
		shim, _ := proc.Self() // which the wrapper may call, by a path that an upgrade may have given another file
		programs = append(programs, l.Wrapper, shim)
	}
	var sockets []string
	switch {
	case l.HostSockets != "":
		sockets = []string{l.HostSockets}
	case !plugins.DialsHost(l.Path, l.Env):
	case l.Nested: // its TMPDIR is the outer wrapper's choice, not the host's
		sockets = []string{cmp.Or(s.RunTmpDir, "/tmp")}
	default:
		sockets = []string{cmp.Or(environ.Get(l.Env, "TMPDIR"), s.RunTmpDir, "/tmp")}
	}
	for i := range d.Confine {
		access := &d.Confine[i]
		access.Programs, access.Sockets, access.NoResolver = append(access.Programs, programs...), sockets, d.Offline
	}
	if w := d.Supervised; w != nil {
		w.Programs, w.HostDir = append(w.Programs, programs...), cmp.Or(sockets...)
	}
}
