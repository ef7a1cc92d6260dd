package supervisor

import (
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/sys/proc"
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

// program is what a thread runs.
type program struct {
	name string   // of its file, without the version
	args []string // only Python's
}

func (t *fileTracer) thread(tid int) *thread {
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
	file, err := os.Readlink(proc.Dir(th.id) + "/exe")
	if err != nil && !isOneOf(err, unix.EACCES) { // one that hides its memory hides this too
		return nil, err
	}
	p.name = strings.TrimRight(filepath.Base(strings.TrimSuffix(file, " (deleted)")), "0123456789.")
	if p.name == "python" {
		line, err := th.read("cmdline")
		if err != nil {
			return nil, err
		}
		p.args = strings.Split(line, "\x00")[1:]
	}
	th.running = p
	return p, nil
}

// read returns one of the thread's files in /proc.
func (th *thread) read(name string) (string, error) {
	text, err := os.ReadFile(proc.Dir(th.id) + "/" + name)
	return string(text), err
}
