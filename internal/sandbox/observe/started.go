package observe

import (
	"os"
	"strings"

	"github.com/plugin-shim/plugin-shim/internal/sys/tracee"
)

// reportStart reports the uses of a program that has just been executed, before its first instruction.
func (t *Tracer) reportStart(th *thread) error {
	if t.Started == nil {
		return nil
	}
	name, err := th.read("comm")
	if err != nil {
		return err
	}
	file, _ := os.Readlink(tracee.Dir(th.id) + "/exe") // a program that hides its memory hides this too
	t.report(th.id, t.Started(strings.TrimSuffix(file, " (deleted)"), strings.TrimSuffix(name, "\n"))...)
	return nil
}
