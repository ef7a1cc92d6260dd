package supervisor

import (
	"cmp"
	"errors"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/sandbox/denial"
	"github.com/plugin-shim/plugin-shim/internal/sys/proc"
)

// This file, with the others named trace_*.go, traces a plugin and all that it starts, and tells which files they
// use and which programs they start. Landlock enforces. Where that refuses a path that is listed, the tracer makes the
// call itself (standin.go).
//
// A seccomp filter stops a process at each call that takes a path, and the tracer reads the result as the call returns.
// Seccomp's own notification would be cheaper, but a signal then interrupts calls that never fail bare.
//
// Where the tracer fails to see what a call did, it reports a use of the kind Unknown.

// fileTracer traces one plugin. All its methods must be called on one thread. If that
// ends, the kernel kills every process that it traces.
type fileTracer struct {
	// Used is given the uses of one call, while the process stands still and before it has the result.
	// If it returns a channel, the thread is held until that is closed, while the others go on.
	Used func(tid int, call ...denial.Use) (release <-chan struct{})
	// All asks for the calls that succeed too, but for reads below Readable.
	All bool
	// Readable has the paths that Landlock was asked to allow. It makes the tracer faster, for those without links.
	Readable []string
	// Lists reports whether the rules let the plugin read or write a use's real path, What. If it is set, with Handovers,
	// the tracer makes the calls that Landlock refuses all the same.
	Lists     func(denial.Use) bool
	Handovers *Handovers
	// Started, if set, returns the uses of a program that has just been executed, given its file and the process's name.
	Started func(file, name string) []denial.Use
	// RootEnded is called when the first process has ended.
	RootEnded func()
	// Signalled, if set, is called when a thread has stopped to take a signal.
	Signalled func(tid int)
	// Binds, if set, is called before a thread binds a socket, with the place of the address in its memory.
	Binds func(tid int, address uint64)

	root, keeper int // the plugin's first process, and its parent
	memory       proc.Memory
	threads      map[int]*thread
	held         map[int]<-chan struct{} // the threads that stay stopped until their channel is closed
	proved       map[string]proof        // by path

	sawOwnRules bool // in any thread
}

// Seize starts tracing the first thread of a process.
func (t *fileTracer) Seize(pid int) unix.Errno {
	t.root, t.threads, t.held, t.proved = pid, map[int]*thread{}, map[int]<-chan struct{}{}, map[string]proof{}
	t.keeper, t.thread(pid).isAnnounced = proc.StatusNumber(pid, "PPid"), true
	return proc.Ptrace(unix.PTRACE_SEIZE, pid, proc.FollowOptions|unix.PTRACE_O_EXITKILL|unix.PTRACE_O_TRACESECCOMP)
}

// Run returns when the last traced process has ended.
func (t *fileTracer) Run() error {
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
			t.endHandover(t.threads[tid])
			delete(t.threads, tid)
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
func (t *fileTracer) atStop(tid int, status unix.WaitStatus) {
	resume, deliver := unix.PTRACE_CONT, unix.Signal(0)
	var err error
	switch sig, event := status.StopSignal(), int(status>>16); {
	case event == unix.PTRACE_EVENT_SECCOMP:
		resume, err = t.entered(t.thread(tid))
	case sig == proc.SyscallStop && t.thread(tid).handover != nil:
		err = t.continueHandover(t.thread(tid))
	case sig == proc.SyscallStop:
		err = t.left(t.thread(tid))
	case event == unix.PTRACE_EVENT_EXEC:
		err = t.executed(tid)
	case event == unix.PTRACE_EVENT_FORK, event == unix.PTRACE_EVENT_VFORK, event == unix.PTRACE_EVENT_CLONE:
		t.forked(t.thread(tid))
	case event == unix.PTRACE_EVENT_STOP && sig != unix.SIGTRAP:
		resume = unix.PTRACE_LISTEN // job control: it stays stopped until SIGCONT
	case event == unix.PTRACE_EVENT_STOP && t.sawOwnRules && !t.thread(tid).isAnnounced:
		t.awaitCreator(t.thread(tid))
	case event == 0:
		deliver = sig
		if t.Signalled != nil {
			t.Signalled(tid)
		}
	}
	if err != nil {
		t.reportFailure(tid, err, true)
	}
	if th := t.threads[tid]; th != nil && th.handover != nil && resume == unix.PTRACE_CONT {
		resume = unix.PTRACE_SYSCALL
	}
	if _, isHeld := t.held[tid]; !isHeld {
		_ = proc.Ptrace(resume, tid, uintptr(deliver))
	}
}

// entered returns how to resume the thread.
func (t *fileTracer) entered(th *thread) (resume int, err error) {
	if th.handover != nil { // a filter of the plugin's own has stopped it
		return unix.PTRACE_SYSCALL, nil
	}
	a := &th.attempt
	*a, th.tries = attempt{memory: &t.memory, tries: th.tries}, 0
	info, err := readSyscallInfo(th.id)
	if err != nil || int(info.row) >= len(calls)+len(privilegedCalls) { // likewise
		return unix.PTRACE_CONT, err
	}
	a.row, a.number, a.isNative, a.args = int(info.row), info.number, info.isNative(), info.args
	a.call = callAt(a.row)
	switch p := a.privilege(); {
	case p != nil:
		a.needsPrivilege = t.All && p.isNeeded(th)
	case a.action == signals, a.action == signalsByFD:
		return t.enteredSignal(th), nil
	case a.action == binds && t.Binds != nil:
		t.Binds(th.id, a.args[1])
	}
	if a.action == opens && a.flags()&unix.O_ACCMODE != unix.O_WRONLY {
		path, pathErr := a.path(th.id, a.paths[0])
		switch {
		case errors.Is(pathErr, errHidden): // that matters only if the call is refused
		case pathErr != nil:
			a.err = pathErr
		case a.flags()&unix.O_PATH != 0:
			return unix.PTRACE_CONT, nil
		case readsOnly(a.flags()) && t.isNoDenial(th.id, a, path):
			return unix.PTRACE_CONT, nil
		}
	}
	if t.All {
		a.err = cmp.Or(a.err, a.describe(th.id)) // afterwards, a file is made or gone
	}
	return unix.PTRACE_SYSCALL, nil
}

// left is called at the end of a call.
func (t *fileTracer) left(th *thread) error {
	info, err := readSyscallInfo(th.id)
	a, errno := &th.attempt, unix.Errno(max(0, -info.number))
	switch {
	case err != nil:
		return err
	case a.privilege() != nil:
		t.leftPrivileged(th, a.privilege(), errno)
		return nil
	case a.action == signals, a.action == signalsByFD:
		t.leftSignal(th, errno)
		return nil
	case a.action == confinesSelf:
		if errno == 0 {
			t.confinedItself(th)
		}
		return nil
	case errno == unix.EACCES, errno == unix.EXDEV:
		return t.refused(th, errno)
	case errno == unix.EPERM && a.action == connects:
		return t.refusedAbstract(th)
	case errno != 0:
		return nil
	case a.proof.path != "":
		t.proved[a.proof.path] = a.proof
	}
	t.succeeded(th)
	return nil
}

func (t *fileTracer) executed(tid int) error {
	former, err := unix.PtraceGetEventMsg(tid) // a thread that executes takes its process's id
	if err != nil {
		return err
	}
	t.endHandover(t.threads[tid]) // the kernel has ended that thread without a word
	was := t.thread(int(former))
	th := &thread{id: tid, attempt: was.attempt, ancestry: was.ancestry}
	delete(t.threads, int(former))
	t.threads[tid] = th
	t.succeeded(th)
	return t.reportStart(th)
}

func (t *fileTracer) succeeded(th *thread) {
	switch a := &th.attempt; {
	case a.err != nil && t.All:
		t.reportFailure(th.id, a.err, false)
	case t.All:
		t.reportUses(th, false)
	}
}

func (t *fileTracer) reportUses(th *thread, refused bool) {
	if th.isProbe() || !refused && th.isOwnTerminal(th.terminal()) {
		return
	}
	var uses []denial.Use
	for _, u := range th.attempt.uses {
		if u.of != "" {
			u.Refused = refused
			uses = append(uses, ofAnyProcess(u.Use))
		}
	}
	t.report(th.id, uses...)
}

// reportFailure says that the tracer has failed to see what a thread does, unless the thread has been killed.
func (t *fileTracer) reportFailure(tid int, err error, refused bool) {
	if _, gone := unix.PtraceGetEventMsg(tid); errors.Is(gone, unix.ESRCH) {
		return
	}
	name, _ := t.thread(tid).read("comm")
	u := unknownUse("tracing "+cmp.Or(strings.TrimSpace(name), "a process")+" failed", err)
	u.Refused = refused
	t.report(tid, u)
}

// unknownUse is the use that says that shim has failed to see something.
func unknownUse(what string, err error) denial.Use {
	var errno unix.Errno
	if errors.As(err, &errno) {
		err = errno // without a process's id, so that it is listed once
	}
	return denial.Use{Kind: denial.Unknown, What: what + ": " + err.Error(), Refused: true}
}
