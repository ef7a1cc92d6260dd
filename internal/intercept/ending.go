package intercept

import (
	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/sys/finding"
	"github.com/plugin-shim/plugin-shim/internal/sys/proc"
)

// This file is how a traced host ends after a denial: with one interrupt, and a status that shows a failure.

// filterSignal returns the signal to deliver in place of sig.
func (tr *tracer) filterSignal(t *task, sig unix.Signal) unix.Signal {
	if sig != unix.SIGINT && sig != unix.SIGTERM && sig != proc.FailSignal {
		return t.holdStop(sig)
	}
	info := t.signalInfo()
	isShims := info.code == siQueue && info.errno == proc.SignalTag
	switch {
	case sig == proc.FailSignal && isShims:
		tr.mustFail(t)
		return 0
	case sig != proc.FailSignal && !t.image.interrupts.admit(isShims): // hosts treat TERM and INT alike
		return 0
	}
	return sig
}

// interruptTally counts the interrupts that one process has taken. The zero value stands for none.
type interruptTally struct{ fromShim, fromOthers bool }

// admit reports whether an interrupt is to be delivered. shim's and the first of anyone else's count as one.
func (t *interruptTally) admit(isShims bool) bool {
	before := *t
	if isShims {
		t.fromShim = true
		return before == interruptTally{}
	}
	t.fromOthers = true
	return before.fromOthers || !before.fromShim
}

// mustFail starts to stop t's process at each system call, as an exit's status can be changed only before it is made.
func (tr *tracer) mustFail(t *task) {
	if t.image.mustFail {
		return
	}
	t.image.mustFail = true
	t.image.Failing()
	tr.interruptThreads(t.pid)
}

// interruptThreads makes the threads of a process stop, so that they can be resumed in another way.
func (tr *tracer) interruptThreads(pid int) {
	for _, t := range tr.tasks {
		if t.pid == pid {
			_ = proc.Ptrace(unix.PTRACE_INTERRUPT, t.tid, 0)
		}
	}
}

// watchesExit reports whether t has to stop at each system call, only so that its exit is seen in time.
func (tr *tracer) watchesExit(t *task) bool {
	return t.image.mustFail || t.pid == tr.root && tr.Exit != nil && (tr.Exit.isArmed.Load() || t.image.MayExitAnyTime())
}

// beforeExit is the stop of such a task at a system call.
func (tr *tracer) beforeExit(t *task) {
	defer tr.resume(t, 0)
	r, status, isExit := readExit(t.tid)
	if !isExit {
		return
	}
	if t.image.mustFail {
		status = asFailure(status, 1)
	}
	if t.pid == tr.root && tr.Exit != nil {
		_ = r.SetArguments(t.tid, uint64(asFailure(status, finding.StatusFailed))) // in case the tracer is killed now
		tr.Exit.end()
		status = tr.Exit.exiting(status)
	}
	_ = r.SetArguments(t.tid, uint64(status))
}

// readExit reports whether a thread at a system call's stop is about to end its process, and with what status.
func readExit(tid int) (r proc.Registers, status int, isExit bool) {
	r, err := proc.ReadRegisters(tid)
	return r, int(uint8(r.Argument(0))), err == nil && r.Number() == unix.SYS_EXIT_GROUP
}

// asFailure returns failure in place of a status that could be taken for success.
func asFailure(status, failure int) int {
	const planHasChanges = 2 // with -detailed-exitcode
	if status == 0 || status == planHasChanges {
		return failure
	}
	return status
}
