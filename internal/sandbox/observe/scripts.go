package observe

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/plugin-shim/plugin-shim/internal/sandbox/denial"
	"github.com/plugin-shim/plugin-shim/internal/sys/environ"
	"github.com/plugin-shim/plugin-shim/internal/sys/paths"
	"github.com/plugin-shim/plugin-shim/internal/sys/proc"
	"github.com/plugin-shim/plugin-shim/internal/sys/tracee"
)

// No tracer can see getenv. But a script that reads a variable has to name it.
// Binaries are not searched, since many hold names that they never read.

var (
	interpreters = []string{"sh", "bash", "dash", "ash", "ksh", "mksh", "zsh", "busybox", "python", "node", "nodejs", "perl", "ruby", "php", "awk", "gawk", "mawk", "jq", "pwsh"}
	endings      = []string{".sh", ".bash", ".zsh", ".py", ".js", ".mjs", ".cjs", ".ts", ".pl", ".rb", ".php", ".awk", ".jq", ".ps1"}
	// Libraries name many variables that a given run does not read.
	libraries = []string{"/lib/python", "/site-packages/", "/node_modules/", "/usr/lib/", "/usr/share/", "/lib/ruby/"}
)

const maxScript = 4 << 20

func commandLine(tid int) string {
	text, _ := os.ReadFile(tracee.Dir(tid) + "/cmdline")
	return string(text)
}

// script returns the text of the file that a thread has opened as fd, if the thread
// is an interpreter and the file one of its scripts. That is a file with a script's
// ending, or one on the command line that has no ending or starts with #!.
func script(tid int, path string, fd int) string {
	if slices.ContainsFunc(libraries, func(dir string) bool { return strings.Contains(path, dir) }) {
		return ""
	}
	hasEnding := slices.Contains(endings, filepath.Ext(path))
	isNamed := func(arg string) bool { return filepath.Base(arg) == filepath.Base(path) }
	program, _ := os.Readlink(tracee.Dir(tid) + "/exe")
	if !slices.Contains(interpreters, strings.TrimRight(filepath.Base(program), "0123456789.")) ||
		!hasEnding && !slices.ContainsFunc(strings.Split(commandLine(tid), "\x00")[1:], isNamed) {
		return ""
	}
	text, _ := paths.ReadStart(fmt.Sprint(tracee.Dir(tid), "/fd/", fd), maxScript)
	if !hasEnding && filepath.Ext(path) != "" && !bytes.HasPrefix(text, []byte("#!")) {
		return ""
	}
	return string(text)
}

// findVariables reports the withheld variables that text names.
func (t *Tracer) findVariables(tid int, text string) {
	for _, name := range named(text, t.Variables) {
		// A script may have set it for its children. In an audit nothing is withheld.
		isSet := slices.ContainsFunc(proc.Environment(tid), func(entry string) bool { return strings.HasPrefix(entry, name+"=") })
		t.report(tid, denial.Use{Kind: denial.Variable, What: name, Refused: !isSet})
	}
}

// named returns the wanted names that text has as $NAME, ${NAME, env.NAME, or whole in quotes.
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
		isVariable := follows("$") || follows("${") || follows("env.") || isQuoted(`"`) || isQuoted("'")
		if isVariable && slices.Contains(wanted, name) && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names
}
