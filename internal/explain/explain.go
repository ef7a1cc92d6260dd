// Package explain, with the folders below it, says why a plugin failed (diagnose) and what it cost (report).
// Start with Observer, through which package launcher shows it a plugin's life.
package explain

import (
	"syscall"

	"github.com/plugin-shim/plugin-shim/internal/explain/diagnose"
	"github.com/plugin-shim/plugin-shim/internal/launch"
	"github.com/plugin-shim/plugin-shim/internal/sys/paths"
)

// Observer is the launcher.Observer that explains failures.
type Observer struct {
	*diagnose.Witness // from the plugin's start on

	plugin diagnose.Plugin
}

// NewObserver returns the Observer for one launch in the working directory dir. tell is given what the user should know
// while the plugin runs.
func NewObserver(spec launch.Spec, dir string, tell func(error)) *Observer {
	return &Observer{plugin: diagnose.Plugin{
		File: paths.From(dir, spec.File), Through: spec.Through, Expected: spec.Handshake, Tell: tell,
	}}
}

// Started starts to follow the plugin.
func (o *Observer) Started(pid int) {
	o.plugin.Pid = pid
	o.Witness = diagnose.Follow(o.plugin)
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
