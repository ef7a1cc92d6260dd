package observe

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/plugin-shim/plugin-shim/internal/sys/paths"
	"github.com/plugin-shim/plugin-shim/internal/sys/tracee"
)

// looksForModules reports whether a thread's listing of dir is Python's search for modules
// beside its script, and would find none. That changes nothing, so a rule need not
// open the directory for it. Python searches once, and by an absolute path. Any other listing is
// the script's own.
func (t *Tracer) looksForModules(tid int, dir string) bool {
	program, _ := os.Readlink(tracee.Dir(tid) + "/exe")
	if t.searched[tid] || !strings.HasPrefix(filepath.Base(program), "python") {
		return false
	}
	args := strings.Split(commandLine(tid), "\x00")[1:]
	first := slices.IndexFunc(args, func(arg string) bool { return !strings.HasPrefix(arg, "-") || arg == "-c" })
	cwd := tracee.Dir(tid) + "/cwd"
	script, searched := "", realPath(cwd)
	if first >= 0 && args[first] != "-c" {
		script = realPath(paths.From(cwd, args[first]))
		searched = filepath.Dir(script)
	}
	if dir != searched {
		return false
	}
	t.searched[tid] = true
	modules, _ := fs.Glob(os.DirFS(dir), "*.py")
	packages, _ := fs.Glob(os.DirFS(dir), "*/__init__.py")
	return len(packages) == 0 && !slices.ContainsFunc(modules, func(name string) bool { return filepath.Join(dir, name) != script })
}
