package sandbox

import (
	"cmp"
	"path/filepath"
	"slices"
	"strings"

	"github.com/plugin-shim/plugin-shim/internal/launch"
	"github.com/plugin-shim/plugin-shim/internal/launch/hosts"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/confine"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/denial"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/policy"
	"github.com/plugin-shim/plugin-shim/internal/sys/environ"
	"github.com/plugin-shim/plugin-shim/internal/sys/paths"
)

// This file decides, by their names, which variables a confined plugin keeps, and which of the others are denials.

// keeps reports whether a confined plugin keeps a variable.
func keeps(rule policy.Rule, key, cookie string) bool {
	switch {
	case key == "TMPDIR", hosts.IsProtocolVariable(key), key == cookie, rule.Keeps(key):
		return true
	case policy.IsEssential(key):
		return !rule.WithholdsByName(key)
	}
	return policy.IsBaseVariable(key) && !rule.Withholds(key)
}

// undecided returns, in order, the names in env that a rule neither gives nor withholds on purpose.
func undecided(rule policy.Rule, env []string, cookie string) (names []string) {
	for _, entry := range env {
		key, _, isVariable := strings.Cut(entry, "=")
		if isVariable && key != "" && !environ.IsInternal(key) && !keeps(rule, key, cookie) && !rule.Decides(key) {
			names = append(names, key)
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(names)))
}

// arrangeVariables runs for each confined or audited plugin, once its rules have been
// applied. w is what its supervisor will be told, if it gets one. proxies has the proxy settings that it would miss.
func (s *Sandbox) arrangeVariables(w *denial.Supervised, proxies denial.Use) {
	if hasNetwork(w) {
		s.giveCertificates(w)
	}
	if !w.SeesFiles() {
		return
	}
	reader, names := policy.ReaderOf(s.plugin), undecided(policy.Rule{}, s.unfiltered, s.otherCookie())
	inFamily := policy.MachineFamily(names)
	var others []string
	for _, name := range names {
		// GODEBUG says how Go speaks TLS. The table's providers take an empty variable for one that is not set.
		isOwn := reader.Owns(name, inFamily) || name == "GODEBUG" && hasNetwork(w)
		switch {
		case policy.IsProxyVariable(name), policy.IsCertVariable(name): // those follow the plugin's network
		case isOwn && (!reader.InTable || environ.Get(s.unfiltered, name) != ""):
			w.Own = append(w.Own, name)
		case !inFamily(name):
			others = append(others, name)
		}
	}

	own := denial.Use{Kind: denial.Variable, Names: slices.Concat(proxies.Names, w.Own), Note: proxies.Note, Refused: true}
	var ownDraft, othersDraft []denial.Use
	if w.Auditor != "" {
		ownDraft, othersDraft = draft(w.Own, s.unfiltered), draft(others, s.unfiltered)
	}
	// A draft is for the next run, which may set others. The name of another host's plugin says too little.
	if w.Auditor != "" && (s.plugin.HasUsualName() || len(w.Own) > 0) {
		for _, glob := range reader.Own {
			ownDraft = append(ownDraft, denial.Use{Kind: denial.Variable, What: glob})
		}
	}
	if reader.InTable {
		w.AtStart = append(ownDraft, own)
		w.AtExec = append(othersDraft, denial.Use{Kind: denial.Variable, Names: others, Refused: true})
	} else {
		own.Names, own.Note = append(own.Names, others...), cmp.Or(own.Note, "it may read any variable")
		w.AtStart = append(slices.Concat(ownDraft, othersDraft), own)
	}
}

// Undecided returns the denial that a plugin would meet at its launch under one rule, for its variables, or nil.
func Undecided(p policy.Policy, rule policy.Rule, plugin hosts.PluginID, env []string) *denial.Denial {
	s := &Sandbox{Spec: &launch.Spec{}, plugin: plugin, unfiltered: env}
	layer := denial.NewLayer(p, rule, "/")
	layer.Undecided = undecided(rule, env, "")
	w := &denial.Supervised{Name: plugin.Name(), Offline: rule.Offline, Layers: []denial.Layer{layer}}
	s.arrangeVariables(w, denial.Use{})
	for _, u := range w.AtStart {
		if denied, _ := w.Judge(u); denied != nil {
			return denied
		}
	}
	return nil
}

// draft says of each variable whether an audit gives it, or leaves it to a person. No value leaves this process.
func draft(names, env []string) (uses []denial.Use) {
	for _, name := range names {
		kind := denial.Choice
		if name == "GODEBUG" || policy.IsPlain(name, environ.Get(env, name)) {
			kind = denial.Variable
		}
		uses = append(uses, denial.Use{Kind: kind, What: name})
	}
	return uses
}

// withheldOnPurpose reports whether one of a plugin's policies withholds a variable by withhold or ignore.
func withheldOnPurpose(w *denial.Supervised, key string) bool {
	return w.Has(func(l denial.Layer) bool { return l.Withholds(key) })
}

// giveCertificates gives the plugin the variables that say whom to trust, and the certificates that they name.
func (s *Sandbox) giveCertificates(w *denial.Supervised) {
	for _, entry := range environ.Keep(s.unfiltered, policy.IsCertVariable) {
		if key := environ.Key(entry); !withheldOnPurpose(w, key) && !environ.Has(s.Spec.Env, key) {
			s.Spec.Env = append(s.Spec.Env, entry)
		}
	}
	for _, entry := range environ.Keep(s.Spec.Env, policy.IsCertVariable) {
		_, value, _ := strings.Cut(entry, "=")
		for _, path := range filepath.SplitList(value) {
			if target, _ := paths.RealPath(paths.From(w.Dir, path)); path != "" && !confine.InBase(target, false) {
				w.Certificates = append(w.Certificates, policy.Certificates(target)...)
			}
		}
	}
	for i := range s.Confine {
		s.Confine[i].Read = slices.Concat(s.Confine[i].Read, w.Certificates)
	}
}
