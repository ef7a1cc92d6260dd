package observe

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/sys/paths"
)

// looksForModules reports whether a thread's listing of dir is Python's search for modules
// beside its script, and would find none. That changes nothing, so a rule need not
// open the directory for it. Python searches once, and by an absolute path. Any other listing is
// the script's own, and so is one that the tracer fails to look into.
func (th *thread) looksForModules(dir string) bool {
	p, err := th.program()
	if err != nil || th.hasSearched || p.interpreter != "python" {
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
	return err == nil && !slices.ContainsFunc(entries, func(entry os.DirEntry) bool {
		path := filepath.Join(dir, entry.Name())
		isNoPackage := isOneOf(unix.Access(path+"/__init__.py", unix.F_OK), unix.ENOENT, unix.ENOTDIR, unix.EACCES)
		return filepath.Ext(path) == ".py" && path != script || !isNoPackage
	})
}
