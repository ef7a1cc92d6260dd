package policy

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/plugin-shim/plugin-shim/internal/launch/hosts"
	"github.com/plugin-shim/plugin-shim/internal/sys/environ"
	"github.com/plugin-shim/plugin-shim/internal/sys/paths"
)

// This file finds the directories from which a path can start, so that it holds in any checkout and at any depth.

// A path may start with one of these. No variable can have such a name, so a shim that does not know them
// refuses the policy.
const (
	RepoRoot      = "${repo.root}"
	TerragruntDir = "${terragrunt.dir}"
)

// inUnit starts each of a Rule's paths that was written with TerragruntDir. No other path starts so, as those are
// clean. Where Terragrunt is not used, such a path is right as it is.
const inUnit = "./"

// Anchors are what a policy's paths are expanded with.
type Anchors struct {
	// The values of $PWD and of RepoRoot. They are free of links, and empty if there is none.
	Start string `json:",omitempty"`
	Repo  string `json:",omitempty"`
	// StartAsTyped is Start as the shell names it, with links.
	StartAsTyped string `json:",omitempty"`
	// Variables has a KEY=VALUE entry for each variable that names a path, which is free of links here, or a
	// metadata server. They are for drafts and hints, and must not reach a plugin.
	Variables []string `json:",omitempty"`
}

// FindAnchors returns the anchors of this process.
func FindAnchors() Anchors {
	start, _ := syscall.Getwd()
	asTyped, _ := os.Getwd()
	a := Anchors{Start: start, Repo: checkoutOf(start), StartAsTyped: asTyped}
	for _, entry := range slices.Sorted(slices.Values(os.Environ())) {
		name, value, _ := strings.Cut(entry, "=")
		switch {
		case slices.Contains(MetadataVariables, name):
			a.Variables = append(a.Variables, entry)
		case len(a.Variables) < maxPathVariables && namesPath(name, value):
			path, _ := Follow(value)
			a.Variables = append(a.Variables, name+"="+path)
		}
	}
	return a
}

// These bound Anchors.Variables, which travels to each launch. A CI runner has about fifty, of 40 bytes each.
const maxPathVariables, maxPathValue = 128, 256

// namesPath reports whether a policy could use a variable for a path. Those of the shell and of shim don't count.
func namesPath(name, value string) bool {
	isOwn := slices.Contains([]string{"_", "HOME", "OLDPWD", "PATH", "PWD", "SHELL", "TMPDIR"}, name) ||
		strings.HasPrefix(name, "SHIM_")
	isName := name != "" && name[0] > '9' && !strings.ContainsFunc(name, environ.NotInName)
	return isName && !isOwn && filepath.IsAbs(value) && len(value) <= maxPathValue
}

// checkoutOf returns the top of the git work tree that dir is in, or else of its Terragrunt tree, or "".
// That is never HOME, a directory above it, or one such as /tmp, in which any user could leave a mark.
func checkoutOf(dir string) string {
	home, _ := Follow(os.Getenv("HOME"))
	dir, _, _ = strings.Cut(dir, TerragruntCache) // which may have copies of both marks
	for _, mark := range []string{".git", "root.hcl"} {
		for top := dir; top != filepath.Dir(top) && !paths.Contains(top, home); top = filepath.Dir(top) {
			if _, err := os.Lstat(filepath.Join(top, mark)); err != nil {
				continue
			}
			if info, err := os.Stat(top); err == nil && info.Mode()&os.ModeSticky == 0 {
				return top
			}
		}
	}
	return ""
}

// In returns the rule as it holds for a plugin that runs in dir: the paths that start at TerragruntDir
// lead there from dir. Those of socket files become absolute.
func (r Rule) In(dir string, a Anchors) Rule {
	unit := a.UnitOf(dir).Dir
	up, _ := filepath.Rel(dir, unit)
	place := func(start string, list ...string) []string {
		list = slices.Clone(list)
		for i, path := range list {
			if strings.HasPrefix(path, inUnit) {
				list[i] = filepath.Join(start, path)
			}
		}
		return list
	}
	for _, list := range []*[]string{&r.Read, &r.Write, &r.Create, &r.Ignore} {
		*list = place(up, *list...)
	}
	r.From, r.Connect = place(up, r.From)[0], place(unit, r.Connect...)
	return r
}

// PackageOf returns the directory that was unpacked from a provider's package, given the real path of the
// provider's file. The provider may read all of it. A plugin in any other directory has none.
func PackageOf(file string) []string {
	if hosts.Identify(file).Source() == "" {
		return nil
	}
	return []string{filepath.Dir(file)}
}
