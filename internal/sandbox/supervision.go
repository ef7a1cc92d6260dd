package sandbox

import (
	"github.com/plugin-shim/plugin-shim/internal/sandbox/denial"
)

// chooseSupervisor gives the plugin a supervisor, if it has denials or connect or is
// audited.
func (d *Decision) chooseSupervisor(s Settings, l Launch, layers []denial.Layer) {
	w := &denial.Plugin{
		Name: d.Plugin.Name(), Path: l.Path, File: l.RealPath, Dir: l.Dir, Home: l.Home,
		Offline: d.Offline, Layers: layers, Watcher: s.Watcher, Auditor: s.Auditor,
	}
	var proxies denial.Use
	if w.SeesFiles() || needsGate(w) {
		d.Supervised, d.LeavesWatcher = w, len(layers) > 0 && w.Watcher != ""
		proxies = d.arrangeProxy(l.Env)
	}
	if len(layers) > 0 || w.Auditor != "" {
		d.arrangeVariables(w, l, proxies)
	}
}
