package observe

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/sys/tracee"
)

// thread is what the tracer remembers of one, until it ends or executes another program.
type thread struct {
	id          int
	attempt     attempt // the call that it entered last
	running     *program
	hasSearched bool      // see looksForModules
	tries       int       // for its next attempt
	handover    *handover // nil unless it is fetching a file
	ancestry
}

// interpreters are those whose probes are known.
var interpreters = []string{"python", "perl"}

// program is what a thread runs.
type program struct {
	name        string // of its file, without the version
	interpreter string // its name without the version, if it is one of interpreters
	args        []string
}

func (t *Tracer) thread(tid int) *thread {
	if t.threads[tid] == nil {
		t.threads[tid] = &thread{id: tid}
	}
	return t.threads[tid]
}

func (th *thread) program() (*program, error) {
	if th.running != nil {
		return th.running, nil
	}
	p := &program{}
	file, err := os.Readlink(tracee.Dir(th.id) + "/exe")
	if err != nil && !isOneOf(err, unix.EACCES) { // one that hides its memory hides this too
		return nil, err
	}
	name := strings.TrimRight(filepath.Base(strings.TrimSuffix(file, " (deleted)")), "0123456789.")
	p.name = name
	if slices.Contains(interpreters, name) {
		line, err := th.read("cmdline")
		if err != nil {
			return nil, err
		}
		p.interpreter, p.args = name, strings.Split(line, "\x00")[1:]
	}
	th.running = p
	return p, nil
}

// read returns one of the thread's files in /proc.
func (th *thread) read(name string) (string, error) {
	text, err := os.ReadFile(tracee.Dir(th.id) + "/" + name)
	return string(text), err
}
