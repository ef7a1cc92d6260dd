// Package sandbox, with the folders below it, gives a plugin only the variables, files and network that it may have.
//
// Start with Sandbox. Its Decide works out what applies to one plugin, and package launch then starts the plugin
// through it. policy reads the rules, and confine applies them. The supervisor sees what a confined plugin tries, with
// network for its connections. denial judges that, and draft makes a policy from it.
package sandbox

import (
	"cmp"
	"os"
	"os/exec"
	"slices"
	"strings"

	"github.com/plugin-shim/plugin-shim/internal/launch"
	"github.com/plugin-shim/plugin-shim/internal/launch/hosts"
	"github.com/plugin-shim/plugin-shim/internal/launch/shortdir"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/confine"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/denial"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/policy"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/supervisor"
	"github.com/plugin-shim/plugin-shim/internal/sys/environ"
	"github.com/plugin-shim/plugin-shim/internal/sys/paths"
	"github.com/plugin-shim/plugin-shim/internal/sys/proc"
)

// Sandbox is the isolation of one launch. The caller sets the first fields, and calls Decide.
type Sandbox struct {
	Spec             *launch.Spec
	Policies         []policy.Policy // the outermost first
	Watcher, Auditor string          // the addresses that take denials and an audit's uses, or ""
	// Tell is given, from another goroutine, the supervisor's news that no watcher has taken.
	Tell func(supervisor.News)

	// What Decide finds:
	Offline bool
	Matched []string         // the patterns of --offline that the plugin matches
	Rules   []policy.Rule    // one for each policy
	Confine []confine.Access // one for each policy that confines it
	// Supervised is what its supervisor is told; nil if the plugin has none.
	Supervised *denial.Supervised
	create     []string // directories to make first
	unfiltered []string // its environment before any policy

	plugin          hosts.PluginID
	file, dir, home string // the plugin's, without links

	// From the plugin's start on:
	ownDir     string
	supervisor *supervisor.Supervisor // nil if the plugin has none
	filter     *replyFilter           // nil unless a stop has to withhold its replies
}

// Decide works out the isolation, and changes the Spec to suit. Its error says why the plugin must not start.
func (s *Sandbox) Decide() error {
	if cmd := s.Spec.Cmd; len(s.Spec.Offline)+len(s.Policies) > 0 || s.Auditor != "" {
		s.file, _ = paths.RealPath(paths.From(cmd.Dir, cmd.Path))
		s.dir, _ = paths.RealPath(cmp.Or(cmd.Dir, "."))
		s.home, _ = paths.RealPath(cmp.Or(environ.Get(cmd.Env, "HOME"), "/"))
	}
	return s.decide()
}

func (s *Sandbox) decide() error {
	spec := s.Spec
	s.plugin, s.unfiltered = spec.Plugin(), spec.Env
	s.matchOffline()
	layers, err := s.applyPolicies()
	if err != nil {
		return err
	}
	s.chooseSupervisor(layers)
	s.addOwnFiles()
	spec.Confined = len(s.Confine) > 0
	spec.NeedsOwnTmp = spec.Confined || s.Supervised != nil
	if shortdir.IsTmpfs(environ.Get(s.unfiltered, "TMPDIR")) {
		// An outer wrapper's tmpfs will do, but an isolated plugin can't enter another process's.
		spec.Tmpfs = spec.Tmpfs && !spec.Host.Nested || s.Offline || spec.NeedsOwnTmp
	}
	if s.Offline || spec.Tmpfs || spec.NeedsOwnTmp {
		spec.Sandbox = s
	}
	return nil
}

// matchOffline looks at every name that the plugin may go by, since one match
// too many only takes the network away. The command may be a shell or a sandbox
// that starts the plugin.
func (s *Sandbox) matchOffline() {
	if len(s.Spec.Offline) == 0 {
		return
	}
	files := []string{s.Spec.Cmd.Path, s.file}
	for _, arg := range s.Spec.Arguments() {
		files = append(files, filesNamed(arg, s.Spec.Cmd.Dir)...)
	}
	for _, pattern := range s.Spec.Offline {
		if slices.ContainsFunc(files, func(file string) bool {
			return file != "" && policy.Pattern(pattern).Matches(hosts.Identify(file))
		}) {
			s.Matched, s.Offline = append(s.Matched, pattern), true
		}
	}
}

// filesNamed returns the files that an argument names, as a whole or with one of its words, as in
// `sh -c "exec PLUGIN"`. It also looks on PATH.
func filesNamed(arg, dir string) (files []string) {
	words, _ := environ.SplitWords(strings.NewReplacer(";", " ", "&", " ", "|", " ", "(", " ", ")", " ").Replace(arg))
	for _, name := range append([]string{arg}, words...) {
		if info, err := os.Stat(paths.From(dir, name)); err == nil && info.Mode().IsRegular() {
			files = append(files, name)
		} else if path, err := exec.LookPath(name); err == nil {
			files = append(files, path)
		}
	}
	return files
}

// chooseSupervisor gives the plugin a supervisor, if it has denials or connect or is audited.
func (s *Sandbox) chooseSupervisor(layers []denial.Layer) {
	w := &denial.Supervised{
		Name: s.plugin.Name(), Path: s.Spec.Cmd.Path, File: s.file, Dir: s.dir, Home: s.home,
		Offline: s.Offline, Layers: layers, Watcher: s.Watcher, Auditor: s.Auditor,
	}
	var proxies denial.Use
	if w.SeesFiles() || len(w.Lists()) > 0 {
		s.Supervised = w
		proxies = s.arrangeProxy()
	}
	if len(layers) > 0 || w.Auditor != "" {
		s.arrangeVariables(w, proxies)
	}
}

// addOwnFiles lets the plugin execute its own file and its wrapper, and reach its host if it has to call that.
func (s *Sandbox) addOwnFiles() {
	spec := s.Spec
	programs := []string{spec.Path}
	if len(spec.Wrapper) > 0 {
		shim, _ := proc.Self() // which the wrapper may call, by a path that an upgrade may have given another file
		programs = append(programs, spec.Wrapper[0], shim)
	}
	var sockets []string
	switch {
	case spec.Host.Sockets != "":
		sockets = []string{spec.Host.Sockets}
	case !hosts.DialsHost(spec.Cmd.Path, s.unfiltered):
	case spec.Host.Nested: // its TMPDIR is the outer wrapper's choice, not the host's
		sockets = []string{cmp.Or(spec.RunTmpDir, "/tmp")}
	default:
		sockets = []string{cmp.Or(environ.Get(s.unfiltered, "TMPDIR"), spec.RunTmpDir, "/tmp")}
	}
	for i := range s.Confine {
		access := &s.Confine[i]
		access.Programs, access.Sockets, access.NoResolver = append(access.Programs, programs...), sockets, s.Offline
	}
	if w := s.Supervised; w != nil {
		w.Programs, w.HostDir = append(w.Programs, programs...), cmp.Or(sockets...)
	}
}
