package sandbox

import (
	"slices"
	"strings"

	"github.com/plugin-shim/plugin-shim/internal/sandbox/denial"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/network/destination"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/variables"
	"github.com/plugin-shim/plugin-shim/internal/sys/environ"
)

// This file decides what a plugin's network needs: a gate, and which proxy variables.

// needsGate reports whether the plugin's connections have to pass the supervisor.
func needsGate(w *denial.Plugin) bool { return len(w.Lists()) > 0 }

// hasNetwork reports whether the plugin may reach any address.
func hasNetwork(w *denial.Plugin) bool {
	return !w.Offline && !slices.ContainsFunc(w.Lists(), func(list destination.List) bool { return len(list) == 0 })
}

// arrangeProxy decides on a supervised plugin's proxy variables. unfiltered is its environment before any policy.
func (d *Decision) arrangeProxy(unfiltered []string) {
	w := d.Supervised
	switch {
	case d.Offline:
	case len(w.Lists()) > 0 || w.Auditor != "":
		d.useOwnProxy(unfiltered)
	case namesProxy(unfiltered):
		for _, entry := range environ.Keep(unfiltered, variables.IsProxy) {
			if key, value, _ := strings.Cut(entry, "="); value != "" {
				w.AtStart = append(w.AtStart, denial.Use{Kind: denial.Variable, What: key, Refused: true})
			}
		}
	}
}

// namesProxy reports whether env has a proxy, and not only exceptions from one.
func namesProxy(env []string) bool {
	return slices.ContainsFunc(env, func(entry string) bool {
		key, value, _ := strings.Cut(entry, "=")
		return variables.IsProxy(key) && !strings.EqualFold(key, "NO_PROXY") && value != ""
	})
}

// useOwnProxy points the plugin at shim's proxy, which gets the plugin's original proxy settings.
func (d *Decision) useOwnProxy(unfiltered []string) {
	w := d.Supervised
	w.ProxyEnv = environ.Keep(unfiltered, variables.IsProxy)
	for _, rule := range slices.Backward(d.Rules) {
		for _, set := range environ.Keep(rule.Set, variables.IsProxy) {
			w.ProxyEnv = append(environ.Keep(w.ProxyEnv, func(key string) bool { return !strings.EqualFold(key, environ.Key(set)) }), set)
		}
	}
	const url = "=http://" + destination.ProxyAddress
	d.Env = environ.Keep(d.Env, func(key string) bool { return !variables.IsProxy(key) })
	d.Env = environ.With(d.Env, "HTTP_PROXY"+url, "HTTPS_PROXY"+url, "http_proxy"+url, "https_proxy"+url, "NODE_USE_ENV_PROXY=1")
	for i := range w.Layers {
		w.Layers[i].Withheld = slices.DeleteFunc(w.Layers[i].Withheld, variables.IsProxy)
	}
}
