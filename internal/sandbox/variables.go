package sandbox

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/plugin-shim/plugin-shim/internal/launch/plugins"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/confine"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/denial"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/policy"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/variables"
	"github.com/plugin-shim/plugin-shim/internal/sys/environ"
	"github.com/plugin-shim/plugin-shim/internal/sys/paths"
)

// This file decides which variables a confined plugin keeps, and which of the others it would miss.

// arrangeVariables runs for each confined or audited plugin, once its rules have filtered d.Env and d.Confine is
// filled. w is what its supervisor will be told, if it gets one. unfiltered is its environment before any policy.
func (d *Decision) arrangeVariables(w *denial.Plugin, l Launch, unfiltered []string) {
	if hasNetwork(w) {
		d.giveCertificates(w, unfiltered)
	}
	if !w.SeesFiles() {
		return
	}
	var names []string // programs take an empty variable for one that is not set
	for _, entry := range unfiltered {
		if key, value, _ := strings.Cut(entry, "="); value != "" {
			names = append(names, key)
		}
	}
	globs, _ := variables.Of(d.Plugin)
	read := variables.Matching(globs, names)
	if w.Auditor != "" {
		w.Withheld = slices.DeleteFunc(withheld(policy.Rule{}, unfiltered, otherCookie(l)), variables.IsProxy)
	}
	// A draft is for the next run, which may set others. The name of another host's plugin says too little.
	if w.Auditor != "" && (d.Plugin.HasUsualName() || len(read) > 0) {
		w.Withheld = append(w.Withheld, globs...)
		for _, glob := range globs {
			w.AtStart = append(w.AtStart, denial.Use{Kind: denial.Variable, What: glob})
		}
	}
	if slices.Contains(names, "GODEBUG") && hasNetwork(w) { // it says how Go speaks TLS
		w.AtStart = append(w.AtStart, denial.Use{Kind: denial.Variable, What: "GODEBUG", Refused: true})
	}
	for _, name := range read {
		if w.Has(func(l denial.Layer) bool { return slices.Contains(l.Withheld, name) }) {
			w.AtStart = append(w.AtStart, denial.Use{Kind: denial.Variable, What: name, Refused: true})
		}
	}
}

// giveCertificates gives the plugin the variables that say whom to trust, and the certificates that they name.
func (d *Decision) giveCertificates(w *denial.Plugin, unfiltered []string) {
	for _, entry := range environ.Keep(unfiltered, variables.IsCertificate) {
		key := environ.Key(entry)
		isDecided := func(l denial.Layer) bool {
			return sets(l.Rule, key) || w.Matches(l.Ignore, denial.Use{Kind: denial.Variable, What: key})
		}
		if !w.Has(isDecided) && environ.Get(d.Env, key) == "" {
			d.Env = environ.With(d.Env, entry)
		}
	}
	for _, entry := range environ.Keep(d.Env, variables.IsCertificate) {
		key, value, _ := strings.Cut(entry, "=")
		for i := range w.Layers {
			w.Layers[i].Withheld = slices.DeleteFunc(w.Layers[i].Withheld, func(name string) bool { return name == key })
		}
		for _, path := range filepath.SplitList(value) {
			if target, _ := paths.RealPath(paths.From(w.Dir, path)); path != "" && !confine.InBase(target, false) {
				w.Certificates = append(w.Certificates, variables.Certificates(target)...)
			}
		}
	}
	for i := range d.Confine {
		d.Confine[i].Read = slices.Concat(d.Confine[i].Read, w.Certificates)
	}
}

// keeps reports whether a confined plugin keeps a variable.
func keeps(rule policy.Rule, key, cookie string) bool {
	return slices.Contains([]string{"PATH", "HOME", "TMPDIR", "TZ", "LANG", "LANGUAGE", "CHECKPOINT_DISABLE"}, key) ||
		strings.HasPrefix(key, "LC_") || strings.HasPrefix(key, "TF_LOG") || plugins.IsProtocolVariable(key) ||
		rule.Keeps(key) || key == cookie
}

func sets(rule policy.Rule, key string) bool {
	return slices.ContainsFunc(rule.Set, func(set string) bool { return strings.EqualFold(environ.Key(set), key) })
}

// withheld returns the variables of env that a plugin will miss under a rule.
func withheld(rule policy.Rule, env []string, cookie string) (keys []string) {
	shellsOwn := []string{"PWD", "OLDPWD", "SHLVL", "_", "USER", "SHELL", "TERM"}
	for _, entry := range env {
		key := environ.Key(entry)
		if !keeps(rule, key, cookie) && !sets(rule, key) && !slices.Contains(shellsOwn, key) && !environ.IsInternal(key) {
			keys = append(keys, key)
		}
	}
	return keys
}
