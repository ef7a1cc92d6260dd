package supervisor

import (
	"github.com/plugin-shim/plugin-shim/internal/sandbox/confine"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/denial"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/network"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/policy"
	"github.com/plugin-shim/plugin-shim/internal/sys/proc"
)

// This file connects the supervisor to the gate in package network.

// gateMode returns nil if the plugin needs no gate.
func gateMode(w *denial.Supervised) *confine.GateMode {
	lists, audited := w.Lists(), w.Auditor != ""
	mode := confine.GateMode{Enforces: len(w.Layers) > 0, Lists: len(lists) > 0, Binds: !w.SeesFiles()}
	// Even under "*", a proxy that is given by its name is known only from the answer for that name.
	needsNames := !lists.Allows(policy.Anywhere) || len(network.ParseProxies(w.ProxyEnv).Names()) > 0
	mode.Names = !w.Offline && (audited || needsNames)
	if mode.Lists || mode.Names || mode.Enforces && !landlockClosesSockets(w) {
		return &mode
	} else if mode.Enforces {
		return &confine.GateMode{Enforces: true, FilesOnly: true}
	}
	return nil
}

// landlockClosesSockets is false for a plugin that calls its host. Landlock can only open the host's whole TMPDIR to
// that plugin, where an SSH agent may listen.
func landlockClosesSockets(w *denial.Supervised) bool {
	version, _ := confine.Version()
	return version >= confine.ClosesSockets && w.HostDir == ""
}

// serveGate answers the plugin's network calls until its last process has ended. It runs beside the tracer.
func (t *fileTracer) serveGate(listener int) error {
	w := t.plugin
	return network.Serve(listener, network.Reach{
		Mode: *gateMode(w), Lists: w.Lists(), Offline: w.Offline, Audit: w.Auditor != "",
		Proxies: network.ParseProxies(w.ProxyEnv),
		OwnDir:  w.OwnDir, HostDir: w.HostDir, Processes: proc.Tracees, Signals: &t.signals, Report: t.record,
		Handover: t.handOver,
		MayWrite: func(path string) bool {
			return !w.Has(func(l denial.Layer) bool {
				return !l.HasConnect && !w.Allows(l, denial.Use{Kind: denial.Write, What: path, Needs: path})
			})
		},
	})
}
