package intercept

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// A parent that has called vfork can't be stopped until its child executes. If
// Ctrl-Z stopped that child first, the job would never come to a halt, and the
// shell would not get its terminal back. So the child's stop is put off.

// holdStop returns the signal to deliver in place of sig.
func (t *task) holdStop(sig unix.Signal) unix.Signal {
	switch sig {
	case unix.SIGCONT:
		t.heldStop = 0
	case unix.SIGTSTP, unix.SIGSTOP:
		if t.shared && (t.steps != 0 || t.pending != nil) {
			t.heldStop = sig
			return 0
		}
	}
	return sig
}

// releaseStop sends the held signal to a task that has entered execve, and so
// will take it only after that.
func (t *task) releaseStop() {
	if t.heldStop != 0 && !t.continuePending() {
		_ = unix.Kill(t.pid, t.heldStop)
	}
	t.heldStop = 0
}

// continuePending reports whether the job has been continued meanwhile. A stop
// signal would then cancel that for this task alone.
func (t *task) continuePending() bool {
	var queued [16]siginfo
	args := struct {
		offset        uint64
		flags, number uint32
	}{0, unix.PTRACE_PEEKSIGINFO_SHARED, uint32(len(queued))}
	n, _, errno := unix.RawSyscall6(unix.SYS_PTRACE, unix.PTRACE_PEEKSIGINFO, uintptr(t.tid),
		uintptr(unsafe.Pointer(&args)), uintptr(unsafe.Pointer(&queued)), 0, 0)
	for i := uintptr(0); errno == 0 && i < n; i++ {
		if queued[i].signo == int32(unix.SIGCONT) {
			return true
		}
	}
	return false
}
