package sandbox

import (
	"cmp"
	"os"
	"os/exec"
	"strings"

	"github.com/plugin-shim/plugin-shim/internal/sys/environ"
	"github.com/plugin-shim/plugin-shim/internal/sys/paths"
	"github.com/plugin-shim/plugin-shim/internal/sys/shellwords"
)

// Gather returns the facts about a command, whose Env must be complete. The caller
// adds what it knows of the host.
func Gather(s Settings, cmd *exec.Cmd) Launch {
	l := Launch{Path: cmd.Path, Env: cmd.Env}
	if len(s.Offline)+len(s.Policies) == 0 && s.Auditor == "" {
		return l
	}
	l.Home, _ = paths.RealPath(cmp.Or(environ.Get(cmd.Env, "HOME"), "/"))
	l.RealPath, _ = paths.RealPath(paths.From(cmd.Dir, cmd.Path))
	l.Dir, _ = paths.RealPath(cmp.Or(cmd.Dir, "."))
	if len(s.Offline) > 0 {
		for _, arg := range cmd.Args[min(1, len(cmd.Args)):] {
			l.Files = append(l.Files, filesNamed(arg, cmd.Dir)...)
		}
	}
	return l
}

// filesNamed returns the files that an argument names, as a whole or with one of its words, as in
// `sh -c "exec PLUGIN"`. It also looks on PATH.
func filesNamed(arg, dir string) (files []string) {
	words, _ := shellwords.Split(strings.NewReplacer(";", " ", "&", " ", "|", " ", "(", " ", ")", " ").Replace(arg))
	for _, name := range append([]string{arg}, words...) {
		if info, err := os.Stat(paths.From(dir, name)); err == nil && info.Mode().IsRegular() {
			files = append(files, name)
		} else if path, err := exec.LookPath(name); err == nil {
			files = append(files, path)
		}
	}
	return files
}
