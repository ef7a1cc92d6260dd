package supervisor

import (
	"slices"

	"github.com/plugin-shim/plugin-shim/internal/sandbox/denial"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/observe"
)

// This file connects the supervisor to package observe.

// newTracer returns the tracer of the plugin's files and variables.
func newTracer(w *denial.Plugin, log *denialLog) *observe.Tracer {
	return &observe.Tracer{Used: log.record, All: w.Auditor != "", Variables: wanted(w), RootEnded: log.pluginEnded}
}

// usesAtStart returns what is known of the plugin's needs before it starts. A stop for one of these refuses the launch.
func usesAtStart(w *denial.Plugin) []denial.Use { return w.AtStart }

// wanted returns the variables whose names matter in a script.
func wanted(w *denial.Plugin) []string {
	names := slices.Clone(w.Withheld)
	for _, l := range w.Layers {
		if l.SeesDenials() {
			names = append(names, l.Withheld...)
		}
	}
	return names
}
