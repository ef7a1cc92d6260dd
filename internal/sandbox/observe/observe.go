// Package observe traces a plugin and all that it starts, and tells which files they
// use and which variables their scripts name. It only looks: Landlock enforces.
//
// A seccomp filter stops a process at each call that takes a path, and the tracer reads
// the result as the call returns. Seccomp's own notification would be cheaper,
// but a signal then interrupts calls that never fail bare.
package observe

import (
	"errors"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/sandbox/denial"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/variables"
	"github.com/plugin-shim/plugin-shim/internal/sys/proc"
	"github.com/plugin-shim/plugin-shim/internal/sys/tracee"
)

// Tracer traces one plugin. All its methods must be called on one thread. If that
// ends, the kernel kills every process that it traces.
type Tracer struct {
	// Used is given the uses of one call, while the process stands still and before it has the result.
	// If it returns a channel, the thread is held until that is closed, while the others go on.
	Used func(tid int, call ...denial.Use) (release <-chan struct{})
	// All asks for the calls that succeed too.
	All bool
	// Variables are the names to look for in command lines and scripts.
	Variables []string
	// RootEnded is called when the first process has ended.
	RootEnded func()
	// Signalled, if set, is called when a thread has stopped to take a signal.
	Signalled func(tid int)

	root     int
	pending  map[int]attempt // the calls that have been entered, by thread
	held     map[int]heldThread
	searched map[int]bool // see looksForModules
}

// Seize starts tracing the first thread of a process.
func (t *Tracer) Seize(pid int) unix.Errno {
	t.root, t.pending, t.held, t.searched = pid, map[int]attempt{}, map[int]heldThread{}, map[int]bool{}
	return tracee.Do(unix.PTRACE_SEIZE, pid, tracee.Follow|unix.PTRACE_O_EXITKILL|unix.PTRACE_O_TRACESECCOMP)
}

// Run returns when the last traced process has ended.
func (t *Tracer) Run() error {
	for {
		var status unix.WaitStatus
		switch tid, err := t.wait(&status); {
		case errors.Is(err, unix.EINTR):
		case errors.Is(err, unix.ECHILD):
			return nil
		case err != nil:
			return os.NewSyscallError("wait4", err)
		case status.Stopped():
			t.atStop(tid, status)
		default:
			delete(t.pending, tid)
			delete(t.searched, tid)
			delete(t.held, tid)
			if tid == t.root {
				t.root = 0
				t.RootEnded()
			}
		}
	}
}

// atStop resumes a thread. That may fail because it was just killed, and its
// death then comes as an event of its own.
func (t *Tracer) atStop(tid int, status unix.WaitStatus) {
	resume, deliver := unix.PTRACE_CONT, unix.Signal(0)
	switch sig, event := status.StopSignal(), int(status>>16); {
	case event == unix.PTRACE_EVENT_SECCOMP:
		resume = t.entered(tid)
	case sig == tracee.SyscallStop:
		if info, ok := readSyscallInfo(tid); ok {
			t.returned(tid, t.pending[tid], int(info.number))
		}
	case event == unix.PTRACE_EVENT_EXEC:
		former, _ := unix.PtraceGetEventMsg(tid) // a thread that executes takes its process's id
		t.returned(tid, t.pending[int(former)], 0)
		delete(t.pending, int(former))
		t.findVariables(tid, commandLine(tid))
		globs := variables.OfProgram(proc.Read(tracee.Dir(tid) + "/comm"))
		for _, glob := range globs {
			t.report(tid, denial.Use{Kind: denial.Variable, What: glob})
		}
		for _, name := range variables.Matching(globs, t.Variables) {
			t.findVariables(tid, "$"+name)
		}
	case event == unix.PTRACE_EVENT_STOP && sig != unix.SIGTRAP:
		resume = unix.PTRACE_LISTEN // job control: it stays stopped until SIGCONT
	case event == 0:
		deliver = sig
		if t.Signalled != nil {
			t.Signalled(tid)
		}
	}
	if _, isHeld := t.held[tid]; !isHeld {
		_ = tracee.Do(resume, tid, uintptr(deliver))
	}
}

// entered returns how to resume the thread.
func (t *Tracer) entered(tid int) (resume int) {
	var a attempt
	if info, ok := readSyscallInfo(tid); ok && int(info.row) < len(calls) {
		a = attempt{call: calls[info.row], args: info.args}
	}
	if a.readsSystemLibrary(tid) {
		return unix.PTRACE_CONT
	}
	if t.All {
		a.uses = a.describe(tid) // afterwards, a file is made or gone
	}
	t.pending[tid] = a
	return unix.PTRACE_SYSCALL
}

func (t *Tracer) returned(tid int, a attempt, result int) {
	refused := result == -int(unix.EACCES)
	if refused && !t.All {
		a.uses = a.describe(tid)
	}
	if result < 0 && (!refused || slices.ContainsFunc(a.uses, use.failsBare)) {
		return
	}
	if len(a.uses) == 1 && !a.uses[0].Relative && a.action == opens && a.args[a.paths[0]+1]&unix.O_DIRECTORY != 0 {
		if isHarmless := t.looksForModules(tid, a.uses[0].What); isHarmless {
			return
		}
	}
	var uses []denial.Use
	for _, u := range a.uses {
		u.Refused = refused
		uses = append(uses, u.Use)
	}
	t.report(tid, uses...)
	if !refused && a.paths != nil && a.action == opens && len(t.Variables) > 0 {
		t.findVariables(tid, script(tid, readPath(tid, a.args[a.paths[0]]), result))
	}
}

// Unknown is the use that says that shim has failed to see something.
func Unknown(what string, err error) denial.Use {
	return denial.Use{Kind: denial.Unknown, What: what + ": " + err.Error(), Refused: true}
}
