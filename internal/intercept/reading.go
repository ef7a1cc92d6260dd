package intercept

import (
	"bytes"
	"fmt"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/sys/environ"
	"github.com/plugin-shim/plugin-shim/internal/sys/paths"
	"github.com/plugin-shim/plugin-shim/internal/sys/proc"
)

const (
	wordSize = proc.WordSize
	atExecFn = 31 // linux/auxvec.h
)

// readLists reads the arguments, and the variables with these names.
func (e *Exec) readLists(m *proc.Memory, argv, envp []uint64, names []string) {
	for _, pointer := range argv {
		e.Args = append(e.Args, m.Text(pointer))
	}
	e.envp = envp
	for _, pointer := range envp {
		name, _, whole := bytes.Cut(m.From(pointer), []byte("="))
		if !whole { // it goes on in the next block
			name, _, _ = bytes.Cut([]byte(m.Text(pointer)), []byte("="))
		}
		if slices.ContainsFunc(names, func(wanted string) bool { return wanted == string(name) }) {
			e.Env = append(e.Env, m.Text(pointer))
		}
	}
}

// readCall reads the arguments of an execve or execveat.
func (e *Exec) readCall(r *proc.Registers, variables []string) {
	m, first := proc.MemoryOf(e.task.tid), 0
	if r.Number() == unix.SYS_EXECVEAT {
		first = 1
	}
	e.Path = m.Text(r.Argument(first))
	if dir := int32(r.Argument(0)); first == 1 && dir != unix.AT_FDCWD && !strings.HasPrefix(e.Path, "/") {
		e.Path = strings.TrimSuffix(fmt.Sprintf("/proc/self/fd/%d/%s", dir, e.Path), "/")
	}
	e.readLists(m, m.Pointers(r.Argument(first+1)), m.Pointers(r.Argument(first+2)), variables)
	e.Err = m.Err
}

// readImage reads the stack of a program that is about to run its first
// instruction: argc, argv, envp and the auxiliary vector. The path is the one
// that was executed, so for a script it is not the interpreter's. It returns the
// arguments of an execve that would start the program again.
func (e *Exec) readImage(variables []string) (again [3]uint64) {
	r, err := proc.ReadRegisters(e.task.tid)
	if err != nil {
		e.Err = err
		return again
	}
	m := proc.MemoryOf(e.task.tid)
	argv := r.Stack() + wordSize
	args := m.Pointers(argv)
	envp := argv + uint64(len(args)+1)*wordSize
	e.readLists(m, args, m.Pointers(envp), variables)
	for aux := envp + uint64(len(e.envp)+1)*wordSize; m.Word(aux) != 0; aux += 2 * wordSize {
		if m.Word(aux) == atExecFn {
			again = [3]uint64{m.Word(aux + wordSize), argv, envp}
			e.Path = m.Text(again[0])
		}
	}
	e.Err = m.Err
	return again
}

// guessPath names a program whose memory can't be read.
func guessPath(t *task) string {
	if t.next != "" || !proc.Works() {
		return t.next
	}
	if path, err := os.Readlink(proc.Dir(t.tid) + "/exe"); err == nil {
		return path
	}
	name, _ := os.ReadFile(proc.Dir(t.tid) + "/comm")
	return strings.TrimSpace(string(name))
}

// View returns the name by which the tracer finds what the process calls path.
func (e Exec) View(path string) string {
	isDumpable := unix.Access(proc.Dir(e.task.tid)+"/root", unix.F_OK) == nil
	if proc.Works() && (isDumpable || proc.IsOwnPath(path)) {
		return proc.View(e.task.tid, path)
	}
	return path
}

// LastingPath returns a name for Path that still works once the process has become
// the wrapper. /proc/self/exe would then be the wrapper, and a memfd would be closed.
func (e Exec) LastingPath() string {
	if t := e.task; proc.IsOwnPath(e.Path) && proc.Works() && t.parent != nil {
		if parents := proc.View(t.parent.pid, e.Path); paths.SameFile(parents, proc.View(t.tid, e.Path)) {
			return parents
		}
	}
	return environ.AsPath(e.Path)
}
