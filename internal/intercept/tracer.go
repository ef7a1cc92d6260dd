package intercept

import (
	"errors"
	"os"
	"strconv"
	"unsafe"

	"golang.org/x/sys/unix"
)

// program is what a process runs. Its threads share it, and so do its children
// until they execute another.
type program struct {
	path     string
	file     os.FileInfo // nil if it can't be found
	host     verdict
	follow   bool     // what it starts stays traced
	threaded bool     // so it is no shell or make, and may be a host that nobody named
	marks    []string // the entries of its environment that mark a plugin
}

// task is one traced thread.
type task struct {
	tid, pid int
	program  *program
	scratch  region // mapped in its address space for its vfork children

	// A child is stepped from system call to system call until its execve.
	steps     int // how many more; negative for no limit
	inSyscall bool
	parent    *task
	shared    bool     // it runs in its parent's memory
	rewrite   *rewrite // waiting for scratch memory
	next      string   // the path that it was last seen to execute
	isPlugin  bool     // and that is a plugin, left to fail
}

type tracer struct {
	Config
	root      int
	rootGone  bool
	tasks     map[int]*task
	early     map[int]unix.WaitStatus // children that stopped before their parent told of them
	procWorks bool                    // /proc shows our pid namespace
	warned    map[string]bool

	sawHost, handedOver, ended bool
}

// strayStepLimit bounds the stepping of a child whose parent is no known host.
// Go's children execute within 200 stops; one that forks to work may never.
const strayStepLimit = 1000

func trace(root int, cfg Config) {
	self, _ := os.Readlink("/proc/self")
	tr := &tracer{
		Config: cfg, root: root, procWorks: self == strconv.Itoa(os.Getpid()),
		tasks: map[int]*task{root: {tid: root, pid: root, program: &program{}}},
		early: map[int]unix.WaitStatus{}, warned: map[string]bool{},
	}
	for !tr.rootGone || tr.Isolating || tr.launching() {
		// Peek first: once we have reaped the root, its parent may go on.
		var info siginfo
		_, _, errno := unix.Syscall6(unix.SYS_WAITID, unix.P_ALL, 0, uintptr(unsafe.Pointer(&info)), unix.WEXITED|unix.WNOWAIT|unix.WALL, 0, 0)
		if errno == unix.EINTR {
			continue
		} else if errno != 0 {
			return // nothing is traced any more
		}
		if int(info.pid) == root && info.code <= cldDumped {
			tr.end()
		}
		var status unix.WaitStatus
		if tid, _ := unix.Wait4(int(info.pid), &status, unix.WALL|unix.WNOHANG, nil); tid > 0 {
			tr.handle(tid, status)
		}
	}
}

// cldDumped is the last si_code that means a death.
const cldDumped = 3

func (tr *tracer) end() {
	if !tr.ended {
		tr.ended = true
		tr.Ending(tr.sawHost, !tr.handedOver)
	}
}

// launching reports whether a host may have died with a child on its way to
// execve, which would become an orphan if it were let go now. With no task
// known, any tracee that remains is such a child.
func (tr *tracer) launching() bool {
	for _, t := range tr.tasks {
		if t.rewrite != nil || t.steps != 0 && (t.shared || t.parent == nil) {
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
			tr.end()
		}
		_ = ptrace(unix.PTRACE_CONT, tid, 0) // also one that nobody has told of
		return
	case t == nil:
		if tr.early[tid] = status; len(tr.tasks) == 0 {
			tr.adoptEarly()
		}
		return
	}
	switch sig := status.StopSignal(); {
	case sig == unix.SIGTRAP|0x80:
		tr.syscallStop(t)
	case event == unix.PTRACE_EVENT_STOP && sig != unix.SIGTRAP:
		_ = ptrace(unix.PTRACE_LISTEN, tid, 0) // job control: it stays stopped until SIGCONT
	case event == unix.PTRACE_EVENT_CLONE, event == unix.PTRACE_EVENT_FORK, event == unix.PTRACE_EVENT_VFORK:
		tr.born(t, event)
	case event == unix.PTRACE_EVENT_EXEC:
		tr.executed(t)
	case event != 0:
		t.resume(0)
	case sig == takeOverSignal && tr.handOver(t):
	default:
		t.resume(sig)
	}
}

func (t *task) resume(sig unix.Signal) {
	request := unix.PTRACE_CONT
	if t.steps != 0 {
		request = unix.PTRACE_SYSCALL
	}
	_ = ptrace(request, t.tid, uintptr(sig))
}

func (tr *tracer) born(parent *task, event int) {
	id, err := unix.PtraceGetEventMsg(parent.tid)
	if err != nil {
		return
	}
	child := &task{tid: int(id), pid: parent.pid, program: parent.program}
	// A clone is a thread, unless signal 0 finds it in no such group.
	if event == unix.PTRACE_EVENT_CLONE && !errors.Is(unix.Tgkill(parent.pid, child.tid, 0), unix.ESRCH) {
		parent.program.threaded = true
	} else {
		child.pid, child.parent, child.shared = child.tid, parent, event == unix.PTRACE_EVENT_VFORK
		if parent.program.host != noHost {
			child.steps = -1
		} else if parent.program.threaded {
			child.steps = strayStepLimit
		}
	}
	parent.resume(0)
	if known := tr.tasks[child.tid]; known == nil {
		tr.admit(child)
	} else if known.program.path == "" {
		known.pid, known.program, known.parent, known.shared = child.pid, child.program, child.parent, child.shared
		if known.rewrite == nil && child.steps == 0 {
			known.steps = 0
		}
	}
}

func (tr *tracer) admit(t *task) {
	tr.tasks[t.tid] = t
	if status, ok := tr.early[t.tid]; ok {
		delete(tr.early, t.tid)
		tr.handle(t.tid, status)
	}
}

// adoptEarly frees children whose parent may have been killed before it could
// tell of them. If it does tell after all, born corrects the guess.
func (tr *tracer) adoptEarly() {
	for tid := range tr.early {
		tr.admit(&task{tid: tid, pid: tid, program: &program{follow: true}, steps: strayStepLimit})
	}
}

func (tr *tracer) detach(t *task) {
	// A tracee that is being killed can't be detached, and has yet to be reaped.
	if ptrace(unix.PTRACE_DETACH, t.tid, 0) == 0 {
		tr.forget(t.tid)
	}
}

func (tr *tracer) forget(tid int) {
	delete(tr.tasks, tid)
	delete(tr.early, tid)
	if tid == tr.root {
		tr.rootGone = true
		tr.end()
	}
}

func (tr *tracer) warnOnce(err error) {
	if !tr.warned[err.Error()] {
		tr.warned[err.Error()] = true
		tr.Warn(err)
	}
}
