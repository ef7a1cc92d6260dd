package lifecycle

import (
	"cmp"
	"os"
	"os/exec"
	"strings"

	"github.com/plugin-shim/plugin-shim/internal/config"
	"github.com/plugin-shim/plugin-shim/internal/inspect"
	"github.com/plugin-shim/plugin-shim/internal/policy"
)

// Decide gathers what policy.Resolve needs to know of a command, and calls it.
// cmd.Env must be complete.
func Decide(c config.Config, cmd *exec.Cmd, nested bool) policy.Decision {
	l := policy.Launch{Path: cmd.Path, Args: cmd.Args, Env: cmd.Env, Nested: nested}
	if c.Isolating() {
		l.RealPath, _ = inspect.RealPath(inDir(cmd.Dir, cmd.Path))
		l.Dir, _ = inspect.RealPath(cmp.Or(cmd.Dir, "."))
	}
	for _, arg := range cmd.Args[min(1, len(cmd.Args)):] {
		l.Files = append(l.Files, filesNamed(arg, cmd.Dir, len(c.Offline) > 0)...)
	}
	return policy.Resolve(c, l)
}

// filesNamed returns the file that an argument names. If it is to be thorough, it
// also looks at each word, as in `sh -c "exec PLUGIN"`, and on PATH.
func filesNamed(arg, dir string, thorough bool) (files []string) {
	names := []string{arg}
	if thorough {
		words, _ := config.Split(strings.NewReplacer(";", " ", "&", " ", "|", " ", "(", " ", ")", " ").Replace(arg))
		names = append(names, words...)
	}
	for _, name := range names {
		if info, err := os.Stat(inDir(dir, name)); err == nil && info.Mode().IsRegular() {
			files = append(files, name)
		} else if !thorough {
			continue
		} else if path, err := exec.LookPath(name); err == nil {
			files = append(files, path)
		}
	}
	return files
}
