package intercept

import (
	"golang.org/x/sys/unix"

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
	case sig != proc.FailSignal && !t.image.interrupts.Admit(isShims): // hosts treat TERM and INT alike
		return 0
	}
	return sig
}

// mustFail starts to stop t's process at each system call, as an exit's status can be changed only before it is made.
func (tr *tracer) mustFail(t *task) {
	if t.image.mustFail {
		return
	}
	t.image.mustFail = true
	t.image.Failing()
	tr.interruptThreads(t.pid, t)
}

// interruptThreads makes the threads of a process stop, so that they can be resumed in another way.
func (tr *tracer) interruptThreads(pid int, except *task) {
	for _, t := range tr.tasks {
		if t.pid == pid && t != except {
			_ = proc.Ptrace(unix.PTRACE_INTERRUPT, t.tid, 0)
		}
	}
}

// watchesExit reports whether t has to stop at each system call, only so that its exit is seen in time.
func (tr *tracer) watchesExit(t *task) bool {
	return t.image.mustFail || t.pid == tr.root && tr.Exit != nil && tr.Exit.isArmed.Load()
}

// beforeExit is the stop of such a task at a system call.
func (tr *tracer) beforeExit(t *task) {
	defer tr.resume(t, 0)
	r, err := proc.ReadRegisters(t.tid)
	if err != nil || r.Number() != unix.SYS_EXIT_GROUP {
		return
	}
	const planHasChanges = 2 // with -detailed-exitcode
	status := int(uint8(r.Argument(0)))
	if t.image.mustFail && (status == 0 || status == planHasChanges) {
		status = 1
	}
	if t.pid == tr.root && tr.Exit != nil {
		tr.Exit.end()
		status = tr.Exit.exiting(status)
	}
	_ = r.SetArguments(t.tid, uint64(status))
}
