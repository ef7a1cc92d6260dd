package proc

import (
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// This file looks into another process: it makes ptrace requests, reads and writes its memory, and finds the files that
// it names. The watcher's tracer, the supervisor's tracer and the gate all use it.

// FollowOptions holds the options with which a tracer keeps sight of all that a process starts.
const FollowOptions = unix.PTRACE_O_TRACESYSGOOD | unix.PTRACE_O_TRACEEXEC | unix.PTRACE_O_TRACECLONE |
	unix.PTRACE_O_TRACEFORK | unix.PTRACE_O_TRACEVFORK

// SyscallStop is the signal that a thread shows when it enters or leaves a system call.
const SyscallStop = unix.SIGTRAP | 0x80

// Ptrace makes a ptrace request that takes no pointer.
func Ptrace(request, tid int, data uintptr) syscall.Errno {
	_, _, errno := unix.RawSyscall6(unix.SYS_PTRACE, uintptr(request), uintptr(tid), 0, data, 0, 0)
	return errno
}

// PtraceWith makes a ptrace request that reads or fills data.
func PtraceWith[T any](request, tid int, address uintptr, data *T) syscall.Errno {
	_, _, errno := unix.RawSyscall6(
		unix.SYS_PTRACE, uintptr(request), uintptr(tid), address, uintptr(unsafe.Pointer(data)), 0, 0)
	return errno
}

// Dir is a thread's directory in /proc.
func Dir(tid int) string { return "/proc/" + strconv.Itoa(tid) }

// View returns the name by which this process finds what a thread calls path.
func View(tid int, path string) string {
	switch {
	case strings.HasPrefix(path, "/dev/fd/"):
		return Dir(tid) + strings.TrimPrefix(path, "/dev")
	case IsOwnPath(path):
		_, rest, _ := strings.Cut(path, "self")
		return Dir(tid) + rest
	case filepath.IsAbs(path):
		return Dir(tid) + "/root" + path
	}
	return Dir(tid) + "/cwd/" + path
}

// IsOwnPath reports whether path means something else to each process.
func IsOwnPath(path string) bool {
	return strings.HasPrefix(path, "/proc/self/") || strings.HasPrefix(path, "/proc/thread-self/") ||
		strings.HasPrefix(path, "/dev/fd/")
}
