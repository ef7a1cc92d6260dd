// Package explain says why a plugin failed, and what it cost. Start with Observer, through which package launch shows
// it a plugin's life, and Ledger, which adds up a run's report.
package explain

import (
	"syscall"

	"github.com/plugin-shim/plugin-shim/internal/launch"
	"github.com/plugin-shim/plugin-shim/internal/sys/paths"
)

// Observer is the launch.Observer that explains failures.
type Observer struct {
	*witness // from the plugin's start on
}

// Started starts to follow the plugin.
func (o *Observer) Started(spec *launch.Spec, pid int) {
	file, through := spec.Subject()
	o.witness = newWitness(subject{
		File: paths.From(spec.Cmd.Dir, file), Through: through, Pid: pid, Expected: spec.Expected(),
		Tell: spec.Reporter.Notify,
	})
}

// Exited tells of a crash, and returns the cause of an early end.
func (o *Observer) Exited(status syscall.WaitStatus, ending launch.Ending) error {
	o.StopWaiting()
	switch ending {
	case launch.Early:
		return o.EndedEarly(status)
	case launch.Crashed:
		o.Crashed(status)
	}
	return nil
}
