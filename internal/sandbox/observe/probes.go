package observe

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/sandbox/denial"
	"github.com/plugin-shim/plugin-shim/internal/sys/paths"
)

// isProbe reports whether the call is one that an interpreter makes unasked, and does well without.
func (th *thread) isProbe() bool {
	a := &th.attempt
	if a.action != opens || len(a.uses) != 1 || a.uses[0].Relative || a.uses[0].Kind != denial.Read {
		return false
	}
	switch p, err := th.program(); {
	case err != nil:
	case p.interpreter == "python" && a.flags()&unix.O_DIRECTORY != 0:
		return th.looksForModules(p, a.uses[0].What)
	case p.interpreter == "perl":
		return a.uses[0].What == "/etc/shadow" // its getpwuid tries that
	}
	return false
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
	return err == nil && !slices.ContainsFunc(entries, func(entry os.DirEntry) bool {
		path := filepath.Join(dir, entry.Name())
		isNoPackage := isOneOf(unix.Access(path+"/__init__.py", unix.F_OK), unix.ENOENT, unix.ENOTDIR, unix.EACCES)
		return filepath.Ext(path) == ".py" && path != script || !isNoPackage
	})
}
