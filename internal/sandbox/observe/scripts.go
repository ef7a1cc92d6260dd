package observe

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/plugin-shim/plugin-shim/internal/sandbox/denial"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/variables"
	"github.com/plugin-shim/plugin-shim/internal/sys/environ"
	"github.com/plugin-shim/plugin-shim/internal/sys/paths"
	"github.com/plugin-shim/plugin-shim/internal/sys/tracee"
)

// No tracer can see getenv. But a script that reads a variable has to name it, and package variables knows
// what common programs read.

var (
	interpreters = []string{
		"sh", "bash", "dash", "ash", "ksh", "mksh", "zsh", "busybox", "python", "node", "nodejs", "perl", "ruby", "php",
		"awk", "gawk", "mawk", "jq", "pwsh",
	}
	endings = []string{
		".sh", ".bash", ".zsh", ".py", ".js", ".mjs", ".cjs", ".ts", ".pl", ".rb", ".php", ".awk", ".jq", ".ps1",
	}
	// Libraries name many variables that a given run does not read.
	libraries = []string{"/lib/python", "/site-packages/", "/node_modules/", "/usr/lib/", "/usr/share/", "/lib/ruby/"}
)

// searchStart reports the variables of a program that has just been executed, before its first instruction.
func (t *Tracer) searchStart(th *thread) error {
	if !t.All && len(t.Variables) == 0 {
		return nil
	}
	line, err := th.read("cmdline")
	if err != nil {
		return err
	}
	name, err := th.read("comm")
	if err != nil {
		return err
	}
	globs := variables.OfProgram(strings.TrimSuffix(name, "\n"))
	for _, glob := range globs {
		t.report(th.id, denial.Use{Kind: denial.Variable, What: glob}) // for an audit
	}
	names := named(line, t.Variables)
	implied := slices.DeleteFunc(variables.Matching(globs, t.Variables), func(name string) bool {
		return slices.Contains(names, name) || strings.HasSuffix(name, "*")
	})
	return t.reportVariables(th, names, implied)
}

// mayBeScript reports whether the thread is an interpreter, and path has a script's ending or is on its command line.
func (th *thread) mayBeScript(path string) (bool, error) {
	if slices.ContainsFunc(libraries, func(dir string) bool { return strings.Contains(path, dir) }) {
		return false, nil
	}
	p, err := th.program()
	if err != nil || p.interpreter == "" {
		return false, err
	}
	isNamed := func(arg string) bool { return filepath.Base(arg) == filepath.Base(path) }
	return slices.Contains(endings, filepath.Ext(path)) || slices.ContainsFunc(p.args, isNamed), nil
}

// searchScript reports the variables of a file that the thread has opened as fd. With another ending than a
// script's, the file has to start with #!.
func (t *Tracer) searchScript(th *thread, path string, fd int) error {
	opened := fmt.Sprint(tracee.Dir(th.id), "/fd/", fd)
	if info, err := os.Stat(opened); err != nil || !info.Mode().IsRegular() {
		return err
	}
	text, err := paths.ReadStart(opened, maxScript)
	ending := filepath.Ext(path)
	if err != nil || ending != "" && !slices.Contains(endings, ending) && !bytes.HasPrefix(text, []byte("#!")) {
		return err
	}
	return t.reportVariables(th, named(string(text), t.Variables), nil)
}

// reportVariables reports variables that the thread would read: all that are named, and of those that a glob
// implies, the ones that it lacks.
func (t *Tracer) reportVariables(th *thread, names, implied []string) error {
	if len(names)+len(implied) == 0 {
		return nil
	}
	env, err := th.read("environ")
	if err != nil {
		return err
	}
	var uses []denial.Use
	for i, name := range slices.Concat(names, implied) {
		// A script may have set it for its children. In an audit nothing is withheld.
		if isSet := strings.Contains("\x00"+env, "\x00"+name+"="); !isSet || i < len(names) {
			uses = append(uses, denial.Use{Kind: denial.Variable, What: name, Refused: !isSet})
		}
	}
	t.report(th.id, uses...)
	return nil
}

// variablePrefixes stand before a variable's name in shells, node, jq, Perl and PowerShell.
var variablePrefixes = []string{"$", "${", "env.", "ENV.", "ENV{", "env:", "Env:"}

// named returns the wanted names that text has after one of the variablePrefixes, or whole in quotes.
func named(text string, wanted []string) (names []string) {
	for start := 0; start < len(text); start++ {
		size := strings.IndexFunc(text[start:], environ.NotInName)
		if size < 0 {
			size = len(text) - start
		}
		before, name, after := text[:start], text[start:start+size], strings.TrimPrefix(text[start+size:], `\`)
		start += size
		follows := func(prefix string) bool { return strings.HasSuffix(before, prefix) }
		isQuoted := func(quote string) bool { return follows(quote) && strings.HasPrefix(after, quote) }
		isVariable := slices.ContainsFunc(variablePrefixes, follows) || isQuoted(`"`) || isQuoted("'")
		if isVariable && slices.Contains(wanted, name) && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names
}
