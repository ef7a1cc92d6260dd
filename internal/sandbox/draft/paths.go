package draft

import (
	"maps"
	"path/filepath"
	"slices"

	"github.com/plugin-shim/plugin-shim/internal/sandbox/denial"
)

// How many entries in one directory make the directory the entry.
const (
	// severalReads is for the files directly in a directory, and for all below a directory of the project.
	// The next run will read a third.
	severalReads = 2
	// many is for other directories, and for writes, where a wide entry costs more.
	many = 4
	// tooManyToReview is for reads in the subdirectories of the plugin's own directory.
	tooManyToReview = 13
)

// pathSet has absolute paths that are free of links, each with the key of a rule that it needs.
type pathSet map[string]string

// above returns the directories that hold a path, the deepest first.
func above(path string) (dirs []string) {
	for path != filepath.Dir(path) {
		path = filepath.Dir(path)
		dirs = append(dirs, path)
	}
	return dirs
}

// holds reports whether a directory of the set holds a path.
func (s pathSet) holds(path string) bool {
	return slices.ContainsFunc(above(path), func(dir string) bool { return s[dir] != "" })
}

// shorten puts a directory, with key, in the place of several paths that it holds. It leaves no path within another.
func (s pathSet) shorten(place denial.Place, key string) {
	dropInner := func() { maps.DeleteFunc(s, func(path, _ string) bool { return s.holds(path) }) }
	dropInner()
	files, below := map[string]int{}, map[string]int{}
	for path := range s {
		if denial.IsFile(path) {
			files[filepath.Dir(path)]++
		}
		for _, dir := range above(path) {
			below[dir]++
		}
	}
	deepestFirst := func(a, b string) int { return len(b) - len(a) }
	for _, dir := range slices.SortedFunc(maps.Keys(below), deepestFirst) {
		if below[dir] > 1 && isBetter(place, key, dir, files[dir], below[dir]) {
			s[dir] = key
			for _, parent := range above(dir) {
				below[parent] -= below[dir] - 1
			}
		}
	}
	dropInner()
}

// isBetter reports whether a directory is a better entry than the paths below it, of which some are its own files.
func isBetter(place denial.Place, key, dir string, files, below int) bool {
	switch {
	case key != denial.ReadKey:
		return below >= many && !place.IsBroad(key, dir)
	case dir == place.Dir && !place.IsShared(dir):
		return files >= severalReads || below >= tooManyToReview
	}
	return (files >= severalReads || place.InProject(dir) || below >= many) && !place.IsBroad(key, dir)
}

// outputs returns the directories in which any plugin of a run has made files.
func outputs(uses []denial.Denial) (dirs []string) {
	made := pathSet{}
	for _, use := range uses {
		if place := (denial.Place{Dir: use.Dir}); use.Key == denial.CreateKey && !place.IsBroad(denial.ReadKey, use.What) {
			made[use.What] = use.Key
		}
	}
	return slices.DeleteFunc(slices.Sorted(maps.Keys(made)), made.holds)
}
