package supervisor

import (
	"os"
	"path/filepath"
	"strings"

	"github.com/plugin-shim/plugin-shim/internal/sys/proc"
)

// thread is what the tracer remembers of one, until it ends or executes another program.
type thread struct {
	id       int
	attempt  attempt   // the call that it entered last
	running  string    // see program
	tries    int       // for its next attempt
	handover *handover // nil unless it is fetching a file
	ancestry
}

func (t *fileTracer) thread(tid int) *thread {
	if t.threads[tid] == nil {
		t.threads[tid] = &thread{id: tid}
	}
	return t.threads[tid]
}

// program returns the name of the file that a thread runs, without the version. One that hides its memory hides this.
func (th *thread) program() string {
	if th.running == "" {
		file, _ := os.Readlink(proc.Dir(th.id) + "/exe")
		th.running = strings.TrimRight(filepath.Base(strings.TrimSuffix(file, " (deleted)")), "0123456789.")
	}
	return th.running
}

// read returns one of the thread's files in /proc.
func (th *thread) read(name string) (string, error) {
	text, err := os.ReadFile(proc.Dir(th.id) + "/" + name)
	return string(text), err
}
