package sandbox

import (
	"cmp"
	"os"
	"os/exec"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/command/settings"
	"github.com/plugin-shim/plugin-shim/internal/sys/environ"
	"github.com/plugin-shim/plugin-shim/internal/sys/paths"
	"github.com/plugin-shim/plugin-shim/internal/sys/shellwords"
)

// This file gathers the facts that Resolve is given. It is the only one here
// that makes system calls.

// Gather returns the facts about a command, whose Env must be complete. The caller
// adds what it knows of the host.
func Gather(c settings.Config, cmd *exec.Cmd) Launch {
	l := Launch{Path: cmd.Path, Args: cmd.Args, Env: cmd.Env, Enclosing: settings.IsolationOf(cmd.Env)}
	if c.Isolating() || c.Audits() {
		l.HostEnv = os.Environ()
		l.Home, _ = paths.RealPath(cmp.Or(environ.Get(cmd.Env, "HOME"), "/"))
		l.RealPath, _ = paths.RealPath(paths.From(cmd.Dir, cmd.Path))
		l.Dir, _ = paths.RealPath(cmp.Or(cmd.Dir, "."))
	}
	for _, arg := range cmd.Args[min(1, len(cmd.Args)):] {
		l.Files = append(l.Files, filesNamed(arg, cmd.Dir, len(c.Offline) > 0)...)
	}
	return l
}

// filesNamed returns the file that an argument names. If it is to be thorough, it
// also looks at each word, as in `sh -c "exec PLUGIN"`, and on PATH.
func filesNamed(arg, dir string, thorough bool) (files []string) {
	names := []string{arg}
	if thorough {
		words, _ := shellwords.Split(strings.NewReplacer(";", " ", "&", " ", "|", " ", "(", " ", ")", " ").Replace(arg))
		names = append(names, words...)
	}
	for _, name := range names {
		if info, err := os.Stat(paths.From(dir, name)); err == nil && info.Mode().IsRegular() {
			files = append(files, name)
		} else if !thorough {
			continue
		} else if path, err := exec.LookPath(name); err == nil {
			files = append(files, path)
		}
	}
	return files
}

// PipeMark is the signal (F_SETSIG) of the pipes that a plugin gets. Without O_ASYNC
// it is never sent, so it can serve as a mark. A variable would reach the plugin too.
const PipeMark = 61

// IsNested reports whether this process's output goes to a wrapper or a Go host,
// as it does when a user's wrapper script calls shim.
func IsNested() bool {
	stdout, _ := unix.FcntlInt(1, unix.F_GETSIG, 0)
	stderr, _ := unix.FcntlInt(2, unix.F_GETSIG, 0)
	return stdout == PipeMark || stderr == PipeMark
}

// FindShim returns the binary that a Go host is to use: the one that it named, the
// enclosing run's, or the one on PATH.
func FindShim(c settings.Config, named string) (string, error) {
	return exec.LookPath(cmp.Or(named, c.Outer.Self, "shim"))
}
