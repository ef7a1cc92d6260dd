package sandbox

import (
	"slices"
	"strings"

	"github.com/plugin-shim/plugin-shim/internal/launch/hosts"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/denial"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/policy"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/variables"
	"github.com/plugin-shim/plugin-shim/internal/sys/environ"
)

// This file decides which variables a confined plugin keeps, and which of the others it would miss.

// arrangeVariables runs for each confined or audited plugin, once its rules have filtered d.Env and d.Confine is
// filled. w is what its supervisor will be told, if it gets one. unfiltered is its environment before any policy.
func (d *Decision) arrangeVariables(w *denial.Plugin, l Launch, unfiltered []string) {
	if w.Auditor != "" {
		startAudit(w, d.Plugin, l, unfiltered)
	}
	for _, entry := range unfiltered {
		if key, value, _ := strings.Cut(entry, "="); value != "" && variables.IsTLS(key) && hasNetwork(w) {
			w.AtStart = append(w.AtStart, denial.Use{Kind: denial.Variable, What: key, Refused: true})
		}
	}
}

// keeps reports whether a confined plugin keeps a variable.
func keeps(rule policy.Rule, key, cookie string) bool {
	return slices.Contains([]string{"PATH", "HOME", "TMPDIR", "TZ", "LANG", "LANGUAGE"}, key) || strings.HasPrefix(key, "LC_") ||
		strings.HasPrefix(key, "TF_LOG") || hosts.IsProtocolVariable(key) || rule.Keeps(key) || key == cookie
}

// withheld returns the variables of env that a plugin will miss under a rule.
func withheld(rule policy.Rule, env []string, cookie string) (keys []string) {
	shellsOwn := []string{"PWD", "OLDPWD", "SHLVL", "_", "USER", "SHELL", "TERM"}
	for _, entry := range env {
		key := environ.Key(entry)
		isSet := slices.ContainsFunc(rule.Set, func(set string) bool { return strings.EqualFold(environ.Key(set), key) })
		if !keeps(rule, key, cookie) && !isSet && !slices.Contains(shellsOwn, key) && !environ.IsInternal(key) {
			keys = append(keys, key)
		}
	}
	return keys
}

// startAudit drafts the variables that the plugin probably reads, since getenv can't be observed.
func startAudit(w *denial.Plugin, plugin hosts.Plugin, l Launch, unfiltered []string) {
	w.Withheld = slices.DeleteFunc(withheld(policy.Rule{}, unfiltered, otherCookie(l)), variables.IsProxy)
	for _, glob := range variables.Of(plugin) {
		if slices.ContainsFunc(w.Withheld, policy.Rule{Env: []string{glob}}.Keeps) {
			w.Withheld, w.AtStart = append(w.Withheld, glob), append(w.AtStart, denial.Use{Kind: denial.Variable, What: glob})
		}
	}
}
