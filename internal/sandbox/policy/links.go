package policy

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/plugin-shim/plugin-shim/internal/launch/hosts"
	"github.com/plugin-shim/plugin-shim/internal/sys/paths"
)

// A plugin can leave a link wherever it may write, for a later run to follow. So
// shim follows only the links that no plugin could have made.

// resolveLinks resolves the rules' absolute paths. A path with a link that a plugin
// could have made stays as it is, and stops the launch that would use it.
func (p Policy) resolveLinks() {
	resolve := func(list []string) (links []string) {
		for i, written := range list {
			list[i], _ = Follow(written, p)
			if list[i] != written {
				links = append(links, written)
			}
		}
		return links
	}
	for i := range p.Rules {
		rule := &p.Rules[i]
		rule.From, _ = Follow(rule.From, p)
		rule.Links = resolve(rule.Read)
		rule.WriteLinks = resolve(rule.Write)
		rule.Links = append(rule.Links, rule.WriteLinks...)
		resolve(rule.Create)
		resolve(rule.Connect)
	}
}

// Follow resolves as much of an absolute path as exists. It returns the path
// unchanged, with an error, if a plugin of these policies could have made one of its links.
func Follow(path string, policies ...Policy) (string, error) {
	if !filepath.IsAbs(path) {
		return path, nil
	}
	const maxLinks = 40 // as in the kernel
	resolved, rest := "/", strings.Split(path, "/")
	for links := 0; len(rest) > 0; {
		dir := resolved
		resolved, rest = filepath.Join(dir, rest[0]), rest[1:]
		target, err := os.Readlink(resolved)
		if err != nil {
			continue
		}
		links++
		if links > maxLinks {
			return path, nil
		}
		if slices.ContainsFunc(policies, func(p Policy) bool { return p.writesIn(dir) }) {
			return path, fmt.Errorf("%s is a link that a plugin could have made", resolved)
		}
		resolved, rest = dir, append(strings.Split(target, "/"), rest...)
		if filepath.IsAbs(target) {
			resolved = "/"
		}
	}
	return resolved, nil
}

func (p Policy) writesIn(dir string) bool {
	here := p.Anchors.Start
	if here == "" {
		here, _ = syscall.Getwd()
	}
	return slices.ContainsFunc(p.Rules, func(r Rule) bool { return r.writesIn(dir, here) })
}

// writesIn reports whether the rule lets a plugin write in a directory, which is
// given by its real path. A relative path counts from every place in which a host may have run.
func (r Rule) writesIn(dir, here string) bool {
	return slices.ContainsFunc(r.Write, func(write string) bool {
		write = filepath.Clean(write) // it may start with inUnit
		if realPath, err := filepath.EvalSymlinks(write); err == nil && filepath.IsAbs(write) {
			return paths.Contains(realPath, dir)
		}
		if strings.HasPrefix(write, "../") && filepath.Base(write) != ".." { // from a directory that can't be known
			return strings.Contains(dir+"/", filepath.Join("/", write)+"/")
		}
		for above := dir; above != "/"; above = filepath.Dir(above) {
			if paths.Contains(paths.InDir(above, write), dir) && HoldsConfiguration(above) {
				return true
			}
		}
		return paths.Contains(paths.InDir(here, write), dir)
	})
}

// HoldsConfiguration reports whether a directory has a file that a host reads as its configuration.
func HoldsConfiguration(dir string) bool {
	entries, _ := os.ReadDir(dir)
	return slices.ContainsFunc(entries, func(entry os.DirEntry) bool { return hosts.IsConfiguration(entry.Name()) })
}
