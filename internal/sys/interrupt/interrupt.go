// Package interrupt stops a host as one Ctrl-C does. A second interrupt makes Terraform abandon its state, so a host
// must get only one, however many plugins are denied something, and whether or not the user presses Ctrl-C too.
//
// Senders agree through a mark on the host's process. The watcher, which sees each signal before the host does, then
// merges shim's interrupt with the user's first: see Tally. Start with Once.
package interrupt

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// Tag marks shim's own signals, in their si_errno.
const Tag = 0x73746f70

// FailSignal, with the Tag, asks the watcher to make the process's exit status a failure. A Go program ignores it.
const FailSignal = unix.Signal(63)

// Once sends SIGINT to a host, unless it has been marked as interrupted. A mark may be wrong, so if a watcher traces
// the host, Once leaves the choice to that watcher's Tally.
func Once(pid int, isWatched bool) {
	if already := Mark(pid); isWatched || !already {
		queue(pid, unix.SIGINT)
	}
}

// AskToFail sends FailSignal.
func AskToFail(pid int) { queue(pid, FailSignal) }

// Mark notes that a process has been interrupted, and reports whether it had been before.
//
// The mark is its limit on file locks, which Linux has not enforced since 2.4. That can be tested and set in one step,
// and lasts exactly as long as the process. Its value has the pid, since children inherit limits.
func Mark(pid int) (already bool) {
	var old unix.Rlimit
	if err := unix.Prlimit(pid, unix.RLIMIT_LOCKS, nil, &old); err != nil {
		return false
	}
	mark := unix.Rlimit{Cur: 1<<40 | uint64(pid), Max: old.Max}
	err := unix.Prlimit(pid, unix.RLIMIT_LOCKS, &mark, &old)
	return err == nil && old == mark
}

func queue(pid int, sig unix.Signal) {
	const siQueue = -1
	info := unix.Siginfo{Signo: int32(sig), Errno: Tag, Code: siQueue}
	_, _, _ = unix.Syscall(unix.SYS_RT_SIGQUEUEINFO, uintptr(pid), uintptr(sig), uintptr(unsafe.Pointer(&info)))
}

// Tally counts the interrupts that one process has taken. The zero value stands for none.
type Tally struct{ fromShim, fromOthers bool }

// Admit reports whether an interrupt is to be delivered. shim's and the first of anyone else's count as one.
func (t *Tally) Admit(isShims bool) bool {
	before := *t
	if isShims {
		t.fromShim = true
		return before == Tally{}
	}
	t.fromOthers = true
	return before.fromOthers || !before.fromShim
}
