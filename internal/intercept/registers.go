//go:build amd64 || arm64

package intercept

import (
	"errors"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	supported = true
	sysMmap   = unix.SYS_MMAP
)

// registers are those of a stopped 64-bit tracee.
type registers unix.PtraceRegs

func readRegisters(tid int) (r registers, err error) {
	size, err := registerSet(unix.PTRACE_GETREGSET, tid, unix.NT_PRSTATUS, unsafe.Pointer(&r), unsafe.Sizeof(r))
	if err == nil && size != unsafe.Sizeof(r) {
		err = errors.New("not a 64-bit program")
	}
	return r, err
}

func (r *registers) argument(i int) uint64 { return *r.arguments()[i] }

// replace turns the system call that the tracee is entering into another.
func (r *registers) replace(tid int, number uint64, args ...uint64) error {
	changed := *r
	if err := changed.setEntering(tid, number); err != nil {
		return err
	}
	return changed.write(tid, args)
}

// again has a tracee that is leaving a system call make another. r is from the
// entry of the first.
func (r *registers) again(tid int, number uint64, args ...uint64) error {
	changed := *r
	changed.rewind(number)
	return changed.write(tid, args)
}

func (r *registers) write(tid int, args []uint64) error {
	for i, arg := range args {
		*r.arguments()[i] = arg
	}
	_, err := registerSet(unix.PTRACE_SETREGSET, tid, unix.NT_PRSTATUS, unsafe.Pointer(r), unsafe.Sizeof(*r))
	return err
}

func registerSet(request, tid, set int, data unsafe.Pointer, size uintptr) (uintptr, error) {
	iov := unix.Iovec{Base: (*byte)(data), Len: uint64(size)}
	_, _, errno := unix.RawSyscall6(unix.SYS_PTRACE, uintptr(request), uintptr(tid), uintptr(set), uintptr(unsafe.Pointer(&iov)), 0, 0)
	if errno != 0 {
		return 0, errno
	}
	return uintptr(iov.Len), nil
}
