package policy

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/plugin-shim/plugin-shim/internal/launch/plugins"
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

// TerragruntCache is where, within a unit, Terragrunt copies a module and runs the host.
const TerragruntCache = "/.terragrunt-cache/"

// Anchors are the values of $PWD and of RepoRoot. They are free of links, and empty if there is none.
type Anchors struct {
	Start string `json:",omitempty"`
	Repo  string `json:",omitempty"`
}

// FindAnchors returns the anchors of this process.
func FindAnchors() Anchors {
	start, _ := syscall.Getwd()
	return Anchors{Start: start, Repo: checkoutOf(start)}
}

// checkoutOf returns the top of the git work tree that dir is in, or else of its Terragrunt tree, or "".
// That is never HOME, a directory above it, or one such as /tmp, in which any user could leave a mark.
func checkoutOf(dir string) string {
	home, _ := Follow(os.Getenv("HOME"))
	for _, mark := range []string{".git", "root.hcl"} {
		// Terragrunt's cache may have copies of both marks.
		for top := UnitOf(dir); top != filepath.Dir(top) && !paths.Contains(top, home); top = filepath.Dir(top) {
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

// UnitOf returns the Terragrunt unit whose cache holds dir, or else dir.
func UnitOf(dir string) string {
	unit, _, _ := strings.Cut(dir, TerragruntCache)
	return unit
}

// In returns the rule as it holds for a plugin that runs in dir: the paths that start at TerragruntDir
// lead there from dir.
func (r Rule) In(dir string) Rule {
	up, _ := filepath.Rel(dir, UnitOf(dir))
	place := func(path string) string {
		if strings.HasPrefix(path, inUnit) {
			return filepath.Join(up, path)
		}
		return path
	}
	for _, list := range []*[]string{&r.Read, &r.Write, &r.Create, &r.Ignore} {
		*list = slices.Clone(*list)
		for i, path := range *list {
			(*list)[i] = place(path)
		}
	}
	r.From = place(r.From)
	return r
}

// PackageOf returns the directory that was unpacked from a provider's package, given the real path of the
// provider's file. The provider may read all of it. A plugin in any other directory has none.
func PackageOf(file string) []string {
	if plugins.Identify(file).Source() == "" {
		return nil
	}
	return []string{filepath.Dir(file)}
}
