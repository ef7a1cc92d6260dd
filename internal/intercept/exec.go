package intercept

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/sys/proc"
)

// atSyscall is the stop of a stepped task as it enters or leaves a system call.
func (tr *tracer) atSyscall(t *task) {
	if t.steps == 0 && t.pending == nil {
		tr.beforeExit(t)
		return
	}
	t.inSyscall = !t.inSyscall
	if pending := t.pending; pending != nil {
		t.pending = nil
		pending()
		return
	}
	if t.steps > 0 {
		t.steps--
	}
	if t.steps == 0 {
		tr.pins.unpin(t)
	}
	if !t.inSyscall {
		tr.resume(t, 0)
		return
	}
	r, err := proc.ReadRegisters(t.tid)
	if err == nil && r.Number() != unix.SYS_EXECVE && r.Number() != unix.SYS_EXECVEAT {
		if showsAffinity(r.Number()) {
			tr.pins.unpin(t)
		}
		if t.steps == Unlimited {
			t.skipLoop(&r)
		}
		tr.resume(t, 0)
		return
	}
	e := Exec{Err: err, Threaded: t.image.threaded, task: t}
	if err == nil {
		e.readCall(&r, tr.Variables)
	}
	if errors.Is(e.Err, unix.ESRCH) {
		return
	}
	t.next = e.Path
	v := t.image.Executing(e)
	if v.Next != nil {
		t.image.Program = v.Next
	}
	if v.Redirect != nil {
		tr.redirect(t, r, e, v)
	} else {
		tr.enterExec(t, v.Action)
	}
}

// enterExec lets a task go on into its execve.
func (tr *tracer) enterExec(t *task, action Action) {
	t.releaseStop()
	tr.carryOut(t, action)
}

func (tr *tracer) carryOut(t *task, action Action) {
	tr.pins.unpin(t)
	switch action {
	case LetGo:
		tr.detach(t)
	case Kill:
		_ = unix.Kill(t.pid, unix.SIGKILL)
	case Step:
		t.steps = Unlimited
		tr.resume(t, 0)
	default:
		t.steps = 0
		tr.resume(t, 0)
	}
}

// executed deals with a process that has just become another program.
func (tr *tracer) executed(leader *task) {
	// The thread that called execve has taken over the leader's id.
	t := leader
	former, err := unix.PtraceGetEventMsg(leader.tid)
	if err == nil && int(former) != leader.tid && tr.tasks[int(former)] != nil {
		t = tr.tasks[int(former)]
		delete(tr.tasks, t.tid)
		t.tid = leader.tid
	}
	tr.pins.unpin(t)
	e := Exec{Threaded: t.image.threaded, task: t}
	again := e.readImage(tr.Variables)
	if errors.Is(e.Err, unix.ESRCH) {
		return
	} else if e.Err != nil {
		e.Path = guessPath(t)
	}
	v := t.image.Executed(e)
	// The task is still inside execve. If it is stepped, its next stop is the return.
	fresh := &task{tid: t.tid, pid: t.tid, image: &image{Program: v.Next}, inSyscall: true}
	if v.Next == nil {
		fresh.image.Program = t.image.Program
	}
	tr.tasks[t.tid] = fresh
	if v.Action != Restart {
		tr.carryOut(fresh, v.Action)
		return
	}
	// Its first system call becomes the second execve. Before that call, a program
	// can have done nothing that shows.
	fresh.pending = func() {
		fresh.pending = func() {
			if r, err := proc.ReadRegisters(fresh.tid); err == nil {
				_ = r.Replace(fresh.tid, unix.SYS_EXECVE, again[:]...)
			}
			tr.detach(fresh)
		}
		tr.resume(fresh, 0)
	}
	tr.resume(fresh, 0)
}
