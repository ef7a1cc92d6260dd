package supervisor

import (
	"os"
	"path"
	"strings"

	"github.com/plugin-shim/plugin-shim/internal/sys/proc"
)

// reportStart reports the uses of a program that has just been executed, before its first instruction.
func (t *fileTracer) reportStart(th *thread) error {
	if t.Started == nil {
		return nil
	}
	name, err := th.programName()
	if err != nil {
		return err
	}
	file, _ := os.Readlink(proc.Dir(th.id) + "/exe") // a program that hides its memory hides this too
	t.report(th.id, t.Started(strings.TrimSuffix(file, " (deleted)"), name)...)
	return nil
}

// programName returns the name by which a program or a script has just been executed. The kernel keeps only the start
// of it. The whole is the first argument, or for a script one of the next two.
func (th *thread) programName() (string, error) {
	const kept = 15
	name, err := th.read("comm")
	if name = strings.TrimSuffix(name, "\n"); len(name) < kept {
		return name, err
	}
	line, _ := th.read("cmdline")
	args := strings.Split(line, "\x00")
	for _, arg := range args[:min(len(args), 3)] {
		if strings.HasPrefix(path.Base(arg), name) {
			return path.Base(arg), nil
		}
	}
	return name, nil
}
