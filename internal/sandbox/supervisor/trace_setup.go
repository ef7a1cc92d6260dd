package supervisor

import (
	"slices"

	"github.com/plugin-shim/plugin-shim/internal/sandbox/confine"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/denial"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/policy"
	"github.com/plugin-shim/plugin-shim/internal/sys/paths"
)

// This file sets the tracer up for one plugin.

// newTracer returns the tracer of the plugin's files and variables.
func newTracer(w *denial.Supervised, log *denialLog) *fileTracer {
	tracer := &fileTracer{
		Used: log.record, All: w.Auditor != "", RootEnded: log.pluginEnded,
		Signalled: restartGatedCall, Readable: readable(w), Lists: w.ListsPath, Handovers: &handovers,
		Binds: gateSignals.Binds,
	}
	if tracer.All || len(w.AtExec) > 0 {
		tracer.Started = func(file, name string) []denial.Use { return usesAtExec(w, file, name) }
	}
	return tracer
}

// usesAtExec returns the variables that matter when a file is executed as a process of this name. Every program but
// the plugin's own may read any variable, and that includes the user's wrapper. If the plugin's own
// file is a script, the program is its interpreter: the table can't say what a script reads.
func usesAtExec(w *denial.Supervised, file, name string) []denial.Use {
	if file != "" && file == w.File {
		return nil
	}
	uses := slices.Clone(w.AtExec)
	for i := range uses {
		uses[i].Note = "it runs " + name + ", which may read any variable"
	}
	for _, glob := range policy.VariablesOf(name) {
		uses = append(uses, denial.Use{Kind: denial.Variable, What: glob})
	}
	return uses
}

// readable returns the paths that every policy lets the plugin read, and that no draft needs.
func readable(w *denial.Supervised) []string {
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
