package draft

import (
	"cmp"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/launch/hosts"
	"github.com/plugin-shim/plugin-shim/internal/launch/shortdir"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/confine"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/policy"
	"github.com/plugin-shim/plugin-shim/internal/sys/finding"
	"github.com/plugin-shim/plugin-shim/internal/sys/paths"
	"github.com/plugin-shim/plugin-shim/internal/sys/proc"
)

// This file finds what a policy leaves open against its author's intent, for run and doctor to warn of.

// ReviewRun returns the warnings about a run's own policies, given the host's command line.
func ReviewRun(c TempSettings, policies []policy.Policy, argv []string) (warnings []error) {
	dir := "."
	for _, arg := range argv {
		if other, ok := strings.CutPrefix(arg, "-chdir="); ok {
			dir = other
		}
	}
	for _, p := range policies {
		warnings = append(warnings, Review(p, dir)...)
		for _, rule := range p.Rules {
			warnings = append(warnings, Overreach(p, rule, Guarded(c, p, rule, dir))...)
		}
	}
	return warnings
}

// OpenNetworks returns a warning for each rule that lets its plugins reach the whole network.
func OpenNetworks(p policy.Policy) (warnings []error) {
	for _, rule := range p.Rules {
		var why, remedy string
		switch {
		case rule.Offline:
			continue
		case rule.Unconfined:
			why, remedy = "has confine = false", "if its plugins need no network, add offline = true"
		case !rule.HasConnect:
			why, remedy = "has no connect", "give it connect = [], and let an audit list the servers"
		case slices.Contains(rule.Connect, policy.Anywhere):
			why, remedy = `has "*" in connect`, "unless its plugins need UDP, list their servers instead"
		default:
			continue
		}
		var patterns []string
		for _, pattern := range rule.Match {
			patterns = append(patterns, strconv.Quote(string(pattern)))
		}
		warnings = append(warnings, &finding.Finding{
			Cause: p.Where(rule.Line) + ": the rule for " + strings.Join(patterns, ", ") +
				" leaves the whole network open, as it " + why,
			Remedy: remedy,
		})
	}
	return warnings
}

// Review returns the warnings about a policy as a whole, for plugins that run in dir.
func Review(p policy.Policy, dir string) (warnings []error) {
	version, _ := confine.Version()
	dir, _ = paths.RealPath(dir)
	for _, socket := range powerfulSockets() {
		i := slices.IndexFunc(p.Rules, func(r policy.Rule) bool {
			isOpen := version < confine.ClosesSockets && !r.SeesDenials() || paths.Covers(r.Write, dir, socket)
			return isOpen && !r.Unconfined && !r.HasConnect && !slices.Contains(r.Write, socket)
		})
		if i >= 0 {
			warnings = append(warnings, &finding.Finding{
				Cause: fmt.Sprintf("%s: the rule leaves %s open, through which a plugin can get out",
					p.Where(p.Rules[i].Line), socket),
				Remedy: "give each rule the key connect, which closes every socket that it does not list",
			})
		}
	}
	return warnings
}

// powerfulSockets returns the real paths of those sockets of container engines and SSH
// agents that this user may connect to. It goes by their modes, and connects to none.
func powerfulSockets() (sockets []string) {
	runtimeDir := cmp.Or(os.Getenv("XDG_RUNTIME_DIR"), fmt.Sprint("/run/user/", os.Geteuid()))
	for _, path := range []string{
		"/var/run/docker.sock", "/run/docker.sock", "/run/podman/podman.sock", "/run/containerd/containerd.sock",
		runtimeDir + "/docker.sock", runtimeDir + "/podman/podman.sock",
		os.Getenv("DOCKER_HOST"), os.Getenv("CONTAINER_HOST"), os.Getenv("SSH_AUTH_SOCK"),
	} {
		path, _ = filepath.EvalSymlinks(strings.TrimPrefix(path, "unix://"))
		info, err := os.Stat(path)
		isOpen := err == nil && info.Mode()&os.ModeSocket != 0 && unix.Access(path, unix.W_OK) == nil
		if isOpen && !slices.Contains(sockets, path) {
			sockets = append(sockets, path)
		}
	}
	return sockets
}

// Overreach returns the warning about a rule that lets its plugins change these things, if there are any.
func Overreach(p policy.Policy, rule policy.Rule, things []string) []error {
	if len(things) == 0 {
		return nil
	}
	return []error{&finding.Finding{
		Cause:  p.Where(rule.Line) + ": the rule lets a plugin change " + strings.Join(things, ", "),
		Remedy: `name a subdirectory, as in create = ["out"], or keep those elsewhere`,
	}}
}

// Guarded names the things that a rule lets a plugin in dir change, though that undoes the policy.
func Guarded(c TempSettings, p policy.Policy, rule policy.Rule, dir string) (things []string) {
	if len(rule.Write) == 0 {
		return nil
	}
	dir, _ = paths.RealPath(dir)
	canChange := func(file string) bool { return file != "" && Reaches(rule.Write, dir, file) }
	writes := func(is func(path string) bool) bool {
		return slices.ContainsFunc(rule.Write, func(path string) bool { return is(paths.InDir(dir, path)) })
	}
	overlaps := func(tree string) bool {
		return tree != "" && (canChange(tree) || writes(func(path string) bool { return paths.Contains(tree, path) }))
	}
	data := paths.InDir(dir, cmp.Or(os.Getenv("TF_DATA_DIR"), ".terraform"))
	providers := []string{
		data + "/providers", os.Getenv("TF_PLUGIN_CACHE_DIR"), os.Getenv("HOME") + "/.terraform.d/plugins",
	}
	for _, other := range p.Rules {
		if other.From != "" {
			providers = append(providers, paths.InDir(dir, other.From))
		}
	}
	programs := filepath.SplitList(os.Getenv("PATH"))
	isProgram := func(path string) bool { return slices.Contains(programs, filepath.Dir(path)) }
	self, _ := proc.Self()
	_, noGit := os.Stat(p.Anchors.Repo + "/.git")
	for _, thing := range []struct {
		name   string
		isOpen bool
	}{
		{"the policy", canChange(p.File)},
		{"shim", canChange(self)},
		{"other plugins' temp files", !c.Tmpfs && canChange(TempDir(c))},
		{"the configuration", canChange(dir) || overlaps(data+"/modules") || writes(hasConfiguration)},
		{"the installed providers", slices.ContainsFunc(providers, overlaps)},
		{"git's hooks", p.Anchors.Repo != "" && noGit == nil && overlaps(p.Anchors.Repo+"/.git")},
		{"a directory on PATH", slices.ContainsFunc(programs, canChange) || writes(isProgram)},
	} {
		if thing.isOpen {
			things = append(things, thing.name)
		}
	}
	return things
}

// hasConfiguration reports whether a file is part of a configuration, or a directory has one near its top.
func hasConfiguration(path string) bool {
	below, _ := fs.Glob(os.DirFS(path), "*/*.tf")
	return hosts.IsConfiguration(path) || policy.HoldsConfiguration(path) || len(below) > 0
}

// TempDir is the directory that holds the plugins' private ones.
func TempDir(c TempSettings) string {
	tmp := shortdir.FromEnv()
	tmp.Dir = c.Dir
	return tmp.Wanted()
}

// Reaches reports whether a rule's paths, for a plugin in the real directory dir, cover a
// file. It is enough that they cover a link on the way to it.
func Reaches(rule []string, dir, file string) bool {
	given, _ := filepath.Abs(file)
	realPath, _ := paths.RealPath(file)
	return paths.Covers(rule, dir, given) || paths.Covers(rule, dir, realPath)
}

// TempSettings says where plugins keep their temp files, as the flags of these names do.
type TempSettings struct {
	Dir   string
	Tmpfs bool
}
