package supervisor

import (
	"slices"

	"github.com/plugin-shim/plugin-shim/internal/launch/plugins"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/confine"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/denial"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/observe"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/policy"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/variables"
	"github.com/plugin-shim/plugin-shim/internal/sys/paths"
)

// This file connects the supervisor to package observe.

// newTracer returns the tracer of the plugin's files and variables.
func newTracer(w *denial.Plugin, log *denialLog) *observe.Tracer {
	tracer := &observe.Tracer{
		Used: log.record, All: w.Auditor != "", Variables: wanted(w), RootEnded: log.pluginEnded,
		Signalled: restartGatedCall, Readable: readable(w), Lists: w.ListsPath, Handovers: &handovers,
		Binds: gateSignals.Binds,
	}
	if tracer.All {
		w.Withheld = append(w.Withheld, variables.OfPrograms()...) // or the audit would take them for kept
	}
	return tracer
}

// usesAtStart returns what is known of the plugin's needs before it starts.
// A stop for one of these refuses the launch.
func usesAtStart(w *denial.Plugin) []denial.Use {
	globs, isInTable := variables.Of(plugins.Identify(w.Path))
	if isInTable || w.File == "" {
		return w.AtStart
	}
	names := wanted(w)
	own := variables.Matching(globs, names)
	guessed, err := variables.Guess(w.File, slices.DeleteFunc(names, func(name string) bool {
		return slices.Contains(own, name)
	}))
	uses := slices.Clone(w.AtStart)
	for _, name := range guessed {
		uses = append(uses, denial.Use{Kind: denial.Variable, What: name, Refused: true, Note: variables.GuessNote})
	}
	if err != nil {
		uses = append(uses, observe.Unknown("the plugin's file can't be searched for variables", err))
	}
	return uses
}

// wanted returns the variables whose names matter in a script or a program.
func wanted(w *denial.Plugin) []string {
	names := slices.Clone(w.Withheld)
	for _, l := range w.Layers {
		if l.SeesDenials() {
			names = append(names, l.Withheld...)
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(names)))
}

// readable returns the paths that every policy lets the plugin read, and that no draft needs.
func readable(w *denial.Plugin) []string {
	all := slices.Concat(confine.Base(), w.Certificates, policy.PackageOf(w.File), []string{w.File, w.OwnDir})
	if w.Auditor != "" {
		return all
	}
	for _, l := range w.Layers {
		for _, path := range slices.Concat(l.Read, l.Write) {
			use := denial.Use{Kind: denial.Read, Needs: paths.InDir(w.Dir, path)}
			if len(w.Layers) == 1 || !w.Has(func(other denial.Layer) bool { return !w.Allows(other, use) }) {
				all = append(all, use.Needs)
			}
		}
	}
	return all
}
