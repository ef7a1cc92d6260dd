package observe

import (
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/sys/tracee"
)

// The kernel's own results for a call that a signal has interrupted.
const (
	restartIfAsked = -512 // ERESTARTSYS: it fails with EINTR, unless the handler has SA_RESTART
	restartAlways  = -513 // ERESTARTNOINTR
)

// Restart is for a thread that has stopped to take a signal. If the signal has interrupted a system call for which
// wanted returns true, the call runs again after the handler, and does not fail with EINTR.
func Restart(tid int, wanted func(number int, args [6]uint64) bool) {
	var r [34]uint64 // struct user_regs_struct
	set := unix.Iovec{Base: (*byte)(unsafe.Pointer(&r))}
	set.SetLen(int(unsafe.Sizeof(r)))
	if tracee.Exchange(unix.PTRACE_GETREGSET, tid, unix.NT_PRSTATUS, &set) != 0 {
		return
	}
	switch count := set.Len / tracee.WordSize; { // a 32-bit program has fewer
	case runtime.GOARCH == "amd64" && count == 27:
		const result, number = 10, 15
		args := [6]uint64{r[14], r[13], r[12], r[7], r[9], r[8]}
		if int64(r[result]) != restartIfAsked || !wanted(int(r[number]), args) {
			return
		}
		*(*int64)(unsafe.Pointer(&r[result])) = restartAlways
	case runtime.GOARCH == "arm64" && count == 34:
		// The kernel has stepped back to the call's instruction. It undoes that for EINTR, unless the tracer changes
		// the program counter. A tag in the top byte is such a change, and the processor ignores it.
		const number, counter, callInstruction, tag = 8, 32, 0xd4000001, 1 << 56
		if uint32(tracee.MemoryOf(tid).Word(r[counter])) != callInstruction || !wanted(int(r[number]), [6]uint64(r[:6])) {
			return
		}
		r[counter] |= tag
	default:
		return
	}
	_ = tracee.Exchange(unix.PTRACE_SETREGSET, tid, unix.NT_PRSTATUS, &set)
}
