package sandbox

import (
	"cmp"

	"github.com/plugin-shim/plugin-shim/internal/command/settings"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/denial"
)

// chooseSupervisor gives the plugin a supervisor, if it has denials or connect or is
// audited. unfiltered is its environment before any policy.
func (d *Decision) chooseSupervisor(c settings.Config, l Launch, layers []denial.Layer, unfiltered []string) {
	w := &denial.Plugin{
		Name: d.Plugin.Name(), Path: l.Path, File: l.RealPath, Dir: l.Dir, Home: l.Home, Offline: d.Offline, Layers: layers,
		Watcher: cmp.Or(c.Run.Watcher, c.Outer.Watcher), Auditor: c.Run.Auditor,
	}
	if w.SeesFiles() || needsGate(w) {
		d.Supervised, d.LeavesWatcher = w, len(layers) > 0 && w.Watcher != ""
		d.arrangeProxy(unfiltered)
	}
	if len(layers) > 0 || w.Auditor != "" {
		d.arrangeVariables(w, l, unfiltered)
	}
}
