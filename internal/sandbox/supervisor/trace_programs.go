package supervisor

import (
	"cmp"
	"os"
	"path"
	"strings"

	"github.com/plugin-shim/plugin-shim/internal/sandbox/denial"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/policy"
	"github.com/plugin-shim/plugin-shim/internal/sys/proc"
)

// This file tells which program a thread runs, and which variables that may read.

// reportStart reports the variables that matter to a program that has just been executed, before its first instruction.
// Every program but the plugin's own may read any variable, and that includes the user's wrapper. If the plugin's own
// file is a script, the program is its interpreter: the table can't say what a script reads.
func (t *fileTracer) reportStart(th *thread) {
	if file := th.file(); file != "" && file == t.plugin.File {
		return
	}
	var uses []denial.Use
	name := th.executedName()
	for _, u := range t.plugin.AtExec {
		u.Note = "it runs " + name + ", which may read any variable"
		uses = append(uses, u)
	}
	for _, glob := range policy.VariablesOf(name) {
		uses = append(uses, denial.Use{Kind: denial.Variable, What: glob})
	}
	t.report(th.id, uses...)
}

// file returns the one that a thread runs, or "" if the thread hides its memory.
func (th *thread) file() string {
	file, _ := os.Readlink(proc.Dir(th.id) + "/exe")
	return strings.TrimSuffix(file, " (deleted)")
}

// program returns the name of that file, without the version.
func (th *thread) program() string {
	if th.running == "" {
		th.running = strings.TrimRight(path.Base(th.file()), "0123456789.")
	}
	return th.running
}

// executedName returns the name by which a program or a script has just been executed. The kernel keeps only the start
// of it. The whole is the first argument, or for a script one of the next two.
func (th *thread) executedName() string {
	const kept = 15
	name := th.read("comm")
	if len(name) < kept {
		return cmp.Or(name, "a program")
	}
	args := strings.Split(th.read("cmdline"), "\x00")
	for _, arg := range args[:min(len(args), 3)] {
		if strings.HasPrefix(path.Base(arg), name) {
			return path.Base(arg)
		}
	}
	return name
}
