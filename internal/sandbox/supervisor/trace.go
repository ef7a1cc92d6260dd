package supervisor

import (
	"cmp"
	"errors"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/sandbox/denial"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/network"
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

// fileTracer traces one plugin. It does so on one thread. If that ends, the kernel kills all that it traces.
type fileTracer struct {
	plugin *denial.Supervised
	// record is given the uses of one call, while the thread stands still and before it has the result.
	// If it returns a channel, the thread is held until that is closed, while the others go on.
	record    func(tid int, call ...denial.Use) (release <-chan struct{})
	rootEnded func()

	root, keeper int // the plugin's first process, and its parent
	threads      map[int]*thread
	held         map[int]<-chan struct{} // the threads that stay stopped until their channel is closed
	sawOwnRules  bool                    // in any thread

	// These are shared with the gate:
	signals network.Signals
	readyMu sync.Mutex
	ready   map[int]*handover // by thread
}

// thread is what the tracer remembers of one, until it ends or executes another program.
type thread struct {
	id       int
	attempt  attempt   // the call that it entered last
	tries    int       // for its next attempt
	running  string    // see program
	handover *handover // nil unless it is fetching a file
	ancestry
}

func (t *fileTracer) thread(tid int) *thread {
	if t.threads[tid] == nil {
		t.threads[tid] = &thread{id: tid}
	}
	return t.threads[tid]
}

// read returns one of the thread's files in /proc, or "".
func (th *thread) read(name string) string { return proc.Read(proc.Dir(th.id) + "/" + name) }

// isAudit says that the calls that succeed are reported too.
func (t *fileTracer) isAudit() bool { return t.plugin.Auditor != "" }

// seize starts tracing the first thread of a process.
func (t *fileTracer) seize(pid int) unix.Errno {
	t.root, t.keeper = pid, proc.StatusNumber(pid, "PPid")
	t.threads, t.held, t.ready = map[int]*thread{}, map[int]<-chan struct{}{}, map[int]*handover{}
	t.thread(pid).isAnnounced = true
	return proc.Ptrace(unix.PTRACE_SEIZE, pid, proc.FollowOptions|unix.PTRACE_O_EXITKILL|unix.PTRACE_O_TRACESECCOMP)
}

// run returns when the last traced process has ended.
func (t *fileTracer) run() error {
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
				t.rootEnded()
			}
		}
	}
}

// wait returns the next event. Nothing wakes wait4 when a thread is released, so it polls while any is held.
func (t *fileTracer) wait(status *unix.WaitStatus) (tid int, err error) {
	for len(t.held) > 0 {
		for tid, release := range t.held {
			if proc.Closed(release) {
				delete(t.held, tid)
				_ = proc.Ptrace(unix.PTRACE_CONT, tid, 0)
			}
		}
		if tid, err := unix.Wait4(-1, status, unix.WALL|unix.WNOHANG, nil); tid != 0 {
			return tid, err
		}
		time.Sleep(time.Millisecond)
	}
	return unix.Wait4(-1, status, unix.WALL, nil)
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
		proc.Restart(tid, func(number int, args [6]uint64) bool { return t.signals.Restarts(tid, number, args) })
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
	*a, th.tries = attempt{tid: th.id, tries: th.tries}, 0
	info, err := readSyscallInfo(th.id)
	if err != nil || int(info.row) >= len(calls)+len(privilegedCalls) { // likewise
		return unix.PTRACE_CONT, err
	}
	a.row, a.number, a.isNative, a.args = int(info.row), info.number, info.isNative(), info.args
	a.call = callAt(a.row)
	switch p := a.privilege(); {
	case p != nil:
		a.needsPrivilege = t.isAudit() && p.isNeeded(a)
	case a.action == signals, a.action == signalsByFD:
		return t.enteredSignal(th), nil
	case a.action == binds:
		t.signals.Binds(th.id, a.args[1])
	}
	if t.isAudit() {
		a.err = a.describe() // afterwards, a file is made or gone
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
		t.leftPrivileged(a, errno)
	case a.action == signals, a.action == signalsByFD:
		t.leftSignal(th, errno)
	case errno == 0 && a.action == confinesSelf:
		t.confinedItself(th)
	case errno == 0:
		t.succeeded(th)
	case errno == unix.EACCES, errno == unix.EXDEV:
		return t.refused(th, errno)
	case errno == unix.EPERM && a.action == connects:
		return t.refusedAbstract(th)
	}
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
	t.reportStart(th)
	return nil
}

func (t *fileTracer) succeeded(th *thread) {
	if !t.isAudit() {
		return
	}
	a := &th.attempt
	if errors.Is(a.err, errGone) && a.opensFile() { // it has appeared while the thread entered its call
		a.err = a.describe()
	}
	if a.err != nil {
		t.reportFailure(th.id, a.err, false)
	} else {
		t.reportUses(th, false)
	}
}

// report passes on the uses of one call, and holds the thread if that is asked for.
func (t *fileTracer) report(tid int, call ...denial.Use) {
	if release := t.record(tid, call...); release != nil {
		t.held[tid] = release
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
	u := unknownUse("tracing "+cmp.Or(t.thread(tid).read("comm"), "a process")+" failed", err)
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
