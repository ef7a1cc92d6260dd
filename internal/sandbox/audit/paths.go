package audit

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/plugin-shim/plugin-shim/internal/sandbox/policy"
	"github.com/plugin-shim/plugin-shim/internal/sys/environ"
	"github.com/plugin-shim/plugin-shim/internal/sys/paths"
)

// pathSet is what a plugin has read, or written. The paths are absolute or relative, and free of links.
type pathSet struct {
	home         string
	paths        map[string]string // each with the plugin's working directory
	holdsProject map[string]bool   // for each path and the directories above it
}

func newPathSet(home string) pathSet { return pathSet{home, map[string]string{}, map[string]bool{}} }

// add takes a path. Besides the working directory, those that isProject accepts count as projects.
func (s pathSet) add(dir, path string, isProject func(dir string) bool) {
	s.paths[path] = dir
	var holds bool
	for _, p := range append([]string{path}, above(path)...) {
		known, isKnown := s.holdsProject[p]
		holds = holds || known || paths.Contains(paths.InDir(dir, p), dir) || !isKnown && isProject(paths.InDir(dir, p))
		s.holdsProject[p] = holds
	}
}

// above returns the directories that a path names on its way, the deepest first.
func above(path string) (dirs []string) {
	for path != filepath.Dir(path) && filepath.Base(path) != ".." {
		path = filepath.Dir(path)
		dirs = append(dirs, path)
	}
	return dirs
}

// isTop reports whether a path is a directory such as /tmp, . or ../..
func isTop(path string) bool {
	return path == "." || filepath.Base(path) == ".." || filepath.Dir(path) == "/"
}

// isBroad reports whether a directory holds so much that no list is shortened to it.
func (s pathSet) isBroad(dir string) bool {
	shared := []string{"~/.cache", "~/.config", "~/.local", "~/.local/share", "~/.ssh", "~/.terraform.d", ".terraform", "/dev/shm", "/run/secrets", "/var/lib", "/var/tmp"}
	return isTop(dir) || s.holdsProject[dir] || paths.Contains(dir, s.home) || slices.Contains(shared, paths.Abbreviate(dir, s.home, "~"))
}

// shorten returns the paths, with a directory in the place of four or more that it holds.
// With mayTakeAll, the working directory takes the place of more than twelve.
func (s pathSet) shorten(mayTakeAll bool) []string {
	count := map[string]int{}
	for _, path := range s.outermost() {
		for _, dir := range above(path) {
			count[dir]++
		}
	}
	for _, dir := range slices.SortedFunc(maps.Keys(count), deepestFirst) {
		if count[dir] >= 4 && !s.isBroad(dir) || dir == "." && count[dir] > 12 && mayTakeAll {
			s.paths[dir] = ""
			for _, parent := range above(dir) {
				count[parent] -= count[dir] - 1
			}
		}
	}
	return s.outermost()
}

func deepestFirst(a, b string) int { return len(above(b)) - len(above(a)) }

// outermost returns the paths that lie in no other, sorted.
func (s pathSet) outermost() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(s.paths)), func(path string) bool {
		return slices.ContainsFunc(above(path), func(dir string) bool { _, has := s.paths[dir]; return has })
	})
}

func realHome() string {
	dir, _ := policy.Follow(os.Getenv("HOME"))
	return dir
}

// spell writes a path so that it holds in another checkout, and for another user. kept
// are the globs of the variables that the plugin has.
func spell(path string, kept []string) string {
	if strings.HasPrefix(path, "~") {
		return "./" + path
	} else if !filepath.IsAbs(path) {
		return path
	}
	for _, entry := range os.Environ() {
		name, value, _ := strings.Cut(entry, "=")
		if filepath.IsAbs(value) && !strings.ContainsFunc(name, environ.NotInName) && (policy.Rule{Env: kept}).Keeps(name) {
			if resolved, _ := policy.Follow(value); resolved == path {
				return "$" + name
			}
		}
	}
	here, _ := syscall.Getwd()
	if root := checkout(here); paths.Contains(root, path) && !paths.Contains(root, realHome()) {
		rel, _ := filepath.Rel(here, path)
		return strings.TrimSuffix("$PWD/"+rel, "/.")
	}
	return paths.Abbreviate(path, realHome(), "~")
}

// checkout returns the top of the repository or Terragrunt tree that dir is in, or else dir.
func checkout(dir string) string {
	dir, _, _ = strings.Cut(dir, "/.terragrunt-cache/") // the cache has copies of both
	for _, mark := range []string{".git", "root.hcl"} {
		for _, top := range append([]string{dir}, above(dir)...) {
			if _, err := os.Lstat(filepath.Join(top, mark)); err == nil && !paths.Contains(top, realHome()) {
				return top
			}
		}
	}
	return dir
}
