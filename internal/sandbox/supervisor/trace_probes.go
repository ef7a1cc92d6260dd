package supervisor

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/sandbox/denial"
	"github.com/plugin-shim/plugin-shim/internal/sys/paths"
	"github.com/plugin-shim/plugin-shim/internal/sys/proc"
)

// isProbe reports whether the call is one that a program makes unasked, and on which no result of its depends.
func (th *thread) isProbe() bool {
	a := &th.attempt
	p, err := th.program()
	if err != nil || len(a.uses) == 0 {
		return false
	}
	isEach := func(is func(path string) bool) bool {
		return !slices.ContainsFunc(a.uses, func(u use) bool { return !is(u.What) })
	}
	switch u := a.uses[0]; p.name {
	case "python": // it compiles the source again
		return isEach(isBytecodeCache) && a.action != removesDir && a.action != removes ||
			a.action == opens && a.flags()&unix.O_DIRECTORY != 0 && !u.Relative && th.looksForModules(p, u.What)
	case "perl": // its getpwuid also tries to get the password's hash
		return u.Kind == denial.Read && u.What == "/etc/shadow"
	case "bash": // at each start, and it closes the file at once
		return u.What == controllingTerminal && a.how.Flags&(unix.O_ACCMODE|unix.O_NONBLOCK) == unix.O_RDWR|unix.O_NONBLOCK
	case "java": // counters for monitoring tools
		return isEach(func(path string) bool { return strings.HasPrefix(path, "/tmp/hsperfdata_") })
	case "ps": // also when it is not asked to show them
		return processFile.MatchString(u.What) && filepath.Base(u.What) == "environ"
	}
	return false
}

func isBytecodeCache(path string) bool {
	name := filepath.Base(path)
	return name == "__pycache__" || filepath.Base(filepath.Dir(path)) == "__pycache__" && strings.Contains(name, ".pyc")
}

// processFile matches the start of a path in a process's directory in /proc.
var processFile = regexp.MustCompile(`^/proc/\d+(/task/\d+)?/`)

// ofAnyProcess makes the use of such a file the same in each run, if the base does not allow it. No rule can name the
// file, so only ignore settles it.
func ofAnyProcess(u denial.Use) denial.Use {
	dir := processFile.FindString(u.What)
	if dir != "" && (u.Refused || u.Kind == denial.Write || isPrivate(dir, u.What[len(dir):])) {
		u.What = "/proc/*/" + u.What[len(dir):]
		u.Asked, u.Needs, u.Key = u.What, u.What, "ignore"
	}
	return u
}

// isPrivate reports whether a file in a process's directory shows its memory, and the process is not the plugin's.
func isPrivate(dir, name string) bool {
	if !slices.Contains([]string{"environ", "mem", "maps", "smaps", "auxv"}, name) {
		return false
	}
	tracer := proc.WordAfter(proc.Read(dir+"status"), "\nTracerPid:")
	return tracer != "" && tracer != strconv.Itoa(os.Getpid())
}

// looksForModules reports whether a thread's listing of dir is Python's search for modules
// beside its script, and would find none. That changes nothing, so a rule need not
// open the directory for it. Python searches once, and by an absolute path. Any other listing is
// the script's own, and so is one that the tracer fails to look into.
func (th *thread) looksForModules(p *program, dir string) bool {
	if th.hasSearched {
		return false
	}
	first := slices.IndexFunc(p.args, func(arg string) bool { return !strings.HasPrefix(arg, "-") || arg == "-c" })
	cwd, script := startOf(th.id, unix.AT_FDCWD), ""
	searched, _, _ := resolve(cwd)
	if first >= 0 && p.args[first] != "-c" {
		script, _, _ = resolve(paths.From(cwd, p.args[first]))
		searched = filepath.Dir(script)
	}
	if dir != searched {
		return false
	}
	th.hasSearched = true
	entries, err := os.ReadDir(dir)
	left := maxSearched
	return err == nil && !slices.ContainsFunc(entries, func(entry os.DirEntry) bool {
		return filepath.Join(dir, entry.Name()) != script && holdsModule(filepath.Join(dir, entry.Name()), &left)
	})
}

// holdsModule reports whether an import statement could find code in a file, or below a directory. That needs no
// __init__.py. left counts the entries that may still be looked at; a directory with more counts as a package.
func holdsModule(path string, left *int) bool {
	name := filepath.Base(path)
	if *left--; *left < 0 || slices.Contains([]string{".py", ".pyc", ".so"}, filepath.Ext(name)) {
		return true
	} else if name == "__pycache__" || strings.Contains(name, ".") {
		return false
	}
	entries, err := os.ReadDir(path)
	return err != nil && !isOneOf(err, unix.ENOENT, unix.ENOTDIR, unix.EACCES) ||
		slices.ContainsFunc(entries, func(entry os.DirEntry) bool { return holdsModule(path+"/"+entry.Name(), left) })
}
