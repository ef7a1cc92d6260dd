package intercept

import (
	"errors"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/sys/finding"
	"github.com/plugin-shim/plugin-shim/internal/sys/proc"
)

// image is the program of one process, shared by its threads.
type image struct {
	Program
	threaded   bool
	interrupts interruptTally
	mustFail   bool // its exit status has to show a failure
}

// task is one traced thread.
type task struct {
	tid, pid int
	image    *image
	scratch  region // mapped in its address space for its vfork children

	// A child is stepped from system call to system call until its execve.
	steps     int // how many more, or Unlimited
	inSyscall bool
	parent    *task
	shared    bool         // it runs in its parent's memory, while that waits
	adopted   bool         // its parent's fork event has not arrived
	affinity  *unix.CPUSet // its own, while it is pinned to the tracer's processor
	heldStop  unix.Signal  // a stop signal that it gets once it executes
	next      string       // the path that it was last seen to execute

	sigactionSite uint64 // where its last system call was, if that was rt_sigaction
	skipping      bool   // it runs freely through a loop of those
	mask          uint64 // its blocked signals meanwhile

	// pending takes the place of the usual work at its next system call stop.
	pending func()
}

type tracer struct {
	Config
	root     int
	rootGone bool
	ended    bool
	tasks    map[int]*task
	early    map[int]unix.WaitStatus // children that stopped before their parent's fork event arrived
	pins     pins
}

func newTracer(root int, cfg Config) *tracer {
	return &tracer{
		Config: cfg, root: root, early: map[int]unix.WaitStatus{},
		tasks: map[int]*task{root: {tid: root, pid: root, image: &image{Program: cfg.Root}}},
	}
}

// The values of si_code for a child's event. Those below cldTrapped are deaths.
const (
	cldExited  = 1
	cldTrapped = 4
)

// peek waits for an event, and leaves it in place: once the root is reaped, its
// parent may go on.
func peek(flags uintptr) (info siginfo, errno syscall.Errno) {
	flags |= unix.WEXITED | unix.WNOWAIT | unix.WALL
	_, _, errno = unix.Syscall6(unix.SYS_WAITID, unix.P_ALL, 0, uintptr(unsafe.Pointer(&info)), flags, 0, 0)
	return info, errno
}

func (tr *tracer) run() error {
	for !tr.rootGone || tr.HoldAll || tr.launching() {
		tr.arm()
		info, errno := peek(0)
		tid, code := int(info.pid), int(int32(info.value))
		switch t := tr.tasks[tid]; {
		case errno == unix.EINTR:
			continue
		case errno == unix.ECHILD:
			return nil // nothing is traced any more
		case errno != 0:
			return proc.CantWait(errno)
		case t != nil && info.code == cldTrapped && code == int(proc.SyscallStop):
			tr.atSyscall(t) // resuming it clears the event, so most stops cost one wait
			continue
		case tid == tr.root && info.code == cldExited:
			tr.end(code)
		case tid == tr.root && info.code < cldTrapped:
			tr.end(finding.StatusSignalBase + code)
		}
		var status unix.WaitStatus
		tid, _ = unix.Wait4(tid, &status, unix.WALL|unix.WNOHANG, nil)
		if tid > 0 {
			tr.handle(tid, status)
		}
	}
	return nil
}

func (tr *tracer) end(status int) {
	if !tr.ended {
		tr.ended = true
		if tr.Exit != nil {
			tr.Exit.end()
		}
		tr.RootEnded(status)
	}
}

// launching reports whether a child may be on its way to execve. If its host has
// died and it were let go now, it would become a plugin with no wrapper. When no
// task is known, any tracee that remains is such a child.
func (tr *tracer) launching() bool {
	for _, t := range tr.tasks {
		if t.pending != nil || t.steps != 0 && (t.shared || t.adopted) {
			return true
		}
	}
	return len(tr.tasks) == 0
}

// handle acts on one event. Any request may fail because its tracee was just
// killed; the death then comes as an event of its own.
func (tr *tracer) handle(tid int, status unix.WaitStatus) {
	t, event := tr.tasks[tid], int(status>>16)
	switch {
	case !status.Stopped():
		tr.forget(tid)
		if t != nil && t.tid == t.pid {
			tr.adoptEarly()
		}
		return
	case event == unix.PTRACE_EVENT_EXIT:
		if tid == tr.root {
			exit, _ := unix.PtraceGetEventMsg(tid)
			tr.end(finding.ExitStatus(syscall.WaitStatus(exit)))
		}
		_ = proc.Ptrace(unix.PTRACE_CONT, tid, 0) // even if its clone event has not arrived
		return
	case t == nil:
		tr.early[tid] = status
		if len(tr.tasks) == 0 {
			tr.adoptEarly()
		}
		return
	}
	switch sig := status.StopSignal(); {
	case sig == proc.SyscallStop:
		tr.atSyscall(t)
	case event == unix.PTRACE_EVENT_STOP && sig != unix.SIGTRAP:
		_ = proc.Ptrace(unix.PTRACE_LISTEN, tid, 0) // job control: it stays stopped until SIGCONT
	case event == unix.PTRACE_EVENT_CLONE, event == unix.PTRACE_EVENT_FORK, event == unix.PTRACE_EVENT_VFORK:
		tr.born(t, event)
	case event == unix.PTRACE_EVENT_EXEC:
		tr.executed(t)
	case event != 0:
		tr.resume(t, 0)
	case sig == takeOverSignal && t.asksToTakeOver():
		tr.handOver(t)
	case sig == unix.SIGSYS && t.skipping && t.signalInfo().code == sysUserDispatch:
		tr.endSkip(t)
	default:
		tr.resume(t, tr.filterSignal(t, sig))
	}
}

func (tr *tracer) resume(t *task, sig unix.Signal) {
	request := unix.PTRACE_CONT
	if t.steps != 0 && !t.skipping || t.pending != nil || t.steps == 0 && tr.watchesExit(t) {
		request = unix.PTRACE_SYSCALL
	}
	_ = proc.Ptrace(request, t.tid, uintptr(sig))
}

func (tr *tracer) born(parent *task, event int) {
	id, err := unix.PtraceGetEventMsg(parent.tid)
	if err != nil {
		return
	}
	child := &task{tid: int(id), pid: parent.pid, image: parent.image}
	// A clone is a thread, unless signal 0 finds it in no such group.
	if event == unix.PTRACE_EVENT_CLONE && !errors.Is(unix.Tgkill(parent.pid, child.tid, 0), unix.ESRCH) {
		parent.image.threaded = true
	} else {
		own := image{Program: parent.image.Program, threaded: parent.image.threaded}
		child.pid, child.image, child.parent, child.shared = child.tid, &own, parent, event == unix.PTRACE_EVENT_VFORK
		child.steps = own.Steps(own.threaded)
	}
	tr.resume(parent, 0)
	if known := tr.tasks[child.tid]; known == nil {
		tr.admit(child)
	} else if known.adopted {
		known.pid, known.image, known.parent = child.pid, child.image, child.parent
		known.shared, known.adopted = child.shared, false
		if known.pending == nil && child.steps == 0 {
			known.steps = 0
		}
	}
}

func (tr *tracer) admit(t *task) {
	tr.tasks[t.tid] = t
	if t.shared && t.steps != 0 {
		tr.pins.pin(t)
	}
	if status, ok := tr.early[t.tid]; ok {
		delete(tr.early, t.tid)
		tr.handle(t.tid, status)
	}
}

// adoptEarly resumes children whose fork event may never arrive, because their parent
// was killed. If the event does arrive, born corrects the guess.
func (tr *tracer) adoptEarly() {
	for tid := range tr.early {
		guess := &image{Program: tr.Root, threaded: true}
		tr.admit(&task{tid: tid, pid: tid, image: guess, adopted: true, steps: tr.Root.Steps(true)})
	}
}

func (tr *tracer) detach(t *task) {
	tr.pins.unpin(t)
	// A tracee that is being killed can't be detached, and has yet to be reaped.
	if errno := proc.Ptrace(unix.PTRACE_DETACH, t.tid, 0); errno == 0 {
		tr.forget(t.tid)
	}
}

func (tr *tracer) forget(tid int) {
	if t := tr.tasks[tid]; t != nil && t.affinity != nil {
		tr.pins.release()
	}
	delete(tr.tasks, tid)
	delete(tr.early, tid)
	if tid == tr.root {
		tr.rootGone = true
		tr.end(-1)
	}
}
