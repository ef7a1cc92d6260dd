package supervisor

import (
	"path/filepath"

	"github.com/plugin-shim/plugin-shim/internal/sandbox/confine"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/denial"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/network/destination"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/network/gate"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/observe"
)

// This file connects the supervisor to package gate.

// gateMode returns nil if the plugin's connections don't pass a gate.
func gateMode(w *denial.Plugin) *confine.GateMode {
	switch lists := w.Lists(); {
	case len(lists) > 0 && lists.Allows(destination.Anywhere) && !w.Offline:
		return new(confine.GateAnywhere)
	case len(lists) > 0:
		return new(confine.GateListed)
	case w.Auditor != "" && !w.Offline:
		return new(confine.GateObserve)
	}
	return nil
}

// serveGate answers the plugin's network calls until its last process has ended.
func serveGate(listener int, w *denial.Plugin, log *denialLog) error {
	return gate.Serve(listener, gate.Config{
		Lists: w.Lists(), Offline: w.Offline, OwnDir: w.OwnDir, HostDir: w.HostDir, ProxyEnv: w.ProxyEnv,
		// The gate connects for the plugin, so it has to do Landlock's work for a rule without connect.
		MaySocket: func(path string) bool {
			return filepath.Dir(path) == w.HostDir ||
				!w.Has(func(l denial.Layer) bool {
					return !l.HasConnect && !w.Allows(l, denial.Use{Kind: denial.Write, Needs: path})
				})
		},
		Report: func(a gate.Attempt) {
			use := denial.Use{Kind: denial.Connect, What: a.What, Refused: !a.Allowed}
			if a.Direct && !filepath.IsAbs(a.What) {
				use.Note = `a client that ignores the proxy variables needs an address or "*"`
			}
			if release := log.record(0, use); release != nil {
				<-release
			}
		},
	})
}

var gateSignals gate.Signals

// restartGatedCall is called by the tracer before a thread takes a signal.
func restartGatedCall(tid int) {
	observe.Restart(tid, func(number int, args [6]uint64) bool { return gateSignals.Restarts(tid, number, args) })
}
