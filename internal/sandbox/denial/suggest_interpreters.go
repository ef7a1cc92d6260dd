package denial

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// interpreters are the programs that read their library from the directory above their own.
var interpreters = []string{"python", "python3", "node", "ruby", "perl", "php", "java"}

// installationOf returns the directory with all versions of the interpreter that path is a part of, or "".
// That is the outermost of these:
//
//	~/.pyenv, ~/.asdf                   a version manager, with its shims and its installations
//	~/.nvm/versions/node                a directory of installations, such as v22.1.0 or 3.12.1/x64
//	/opt/python3.12, a project's .venv  one installation
func (p Place) installationOf(path string) (found string) {
	for dir := path; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		isManager := has(dir, "shims") && has(dir, "versions", "installs")
		isInstallation := has(dir, "lib") && has(dir+"/bin", interpreters...)
		if (isManager || isInstallation) && !p.IsBroad(ReadKey, dir) {
			found = dir
		}
	}
	for _, version := range []string{found, filepath.Dir(found)} {
		if all := filepath.Dir(version); isVersionOfInterpreter(version) && !p.IsBroad(ReadKey, all) {
			return all
		}
	}
	return found
}

// isVersionOfInterpreter reports whether a directory has a name such as Python/3.12.1 or python@3.12/3.12.1_1.
func isVersionOfInterpreter(dir string) bool {
	name, _, _ := strings.Cut(strings.ToLower(filepath.Base(filepath.Dir(dir))), "@")
	names := slices.Concat(interpreters, []string{"nodejs", "node-versions", "perls", "rubies"})
	return slices.Contains(names, name) && strings.ContainsAny(filepath.Base(dir), "0123456789")
}

// has reports whether a directory has an entry with one of the names.
func has(dir string, names ...string) bool {
	return slices.ContainsFunc(names, func(name string) bool {
		_, err := os.Lstat(filepath.Join(dir, name))
		return err == nil
	})
}
