package proc

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// This file stops a host as one Ctrl-C does. A second interrupt makes Terraform abandon its state, so a host must get
// only one, however many plugins are denied something, and whether or not the user presses Ctrl-C too.
//
// The watcher, which sees each signal before the host does, merges shim's interrupts with the user's first: see
// intercept/ending.go. Packer needs no watcher for that, as it ignores all but the first.

// SignalTag marks shim's own signals, in their si_errno.
const SignalTag = 0x73746f70

// FailSignal, with SignalTag, asks the watcher to make the process's exit status a failure. A Go program ignores it.
const FailSignal = unix.Signal(63)

// InterruptOnce sends a SIGINT that the watcher drops if the host has had one.
func InterruptOnce(pid int) { queue(pid, unix.SIGINT) }

// AskToFail sends FailSignal.
func AskToFail(pid int) { queue(pid, FailSignal) }

func queue(pid int, sig unix.Signal) {
	const siQueue = -1
	info := unix.Siginfo{Signo: int32(sig), Errno: SignalTag, Code: siQueue}
	_, _, _ = unix.Syscall(unix.SYS_RT_SIGQUEUEINFO, uintptr(pid), uintptr(sig), uintptr(unsafe.Pointer(&info)))
}
