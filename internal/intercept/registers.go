package intercept

import (
	"errors"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/sys/tracee"
)

// architecture is how a kind of processor makes system calls. Each register is given
// by its place in the kernel's struct user_regs_struct.
type architecture struct {
	registers                  int // how many there are
	result, stack, instruction int
	arguments                  [6]int
	number, enteredNumber      int    // of the call: before its instruction, and once it is entered
	callSize                   uint64 // of that instruction, in bytes
	sysMmap                    uint64
}

var arch, supported = map[string]architecture{
	"amd64": {
		registers: 27, result: 10, stack: 19, instruction: 16, arguments: [6]int{14, 13, 12, 7, 9, 8}, number: 10,
		enteredNumber: 15, callSize: 2, sysMmap: 9,
	},
	"arm64": {
		registers: 34, result: 0, stack: 31, instruction: 32, arguments: [6]int{0, 1, 2, 3, 4, 5}, number: 8,
		enteredNumber: 8, callSize: 4, sysMmap: 222,
	},
}[runtime.GOARCH]

// registers are those of a stopped 64-bit tracee.
type registers [34]uint64

func readRegisters(tid int) (r registers, err error) {
	size, err := registerSet(unix.PTRACE_GETREGSET, tid, unix.NT_PRSTATUS, unsafe.Pointer(&r), len(r)*wordSize)
	if err == nil && size != arch.registers*wordSize {
		err = errors.New("not a 64-bit program")
	}
	return r, err
}

func (r registers) number() uint64        { return r[arch.enteredNumber] }
func (r registers) argument(i int) uint64 { return r[arch.arguments[i]] }

// replace turns the system call that the tracee is entering into another.
func (r registers) replace(tid int, number uint64, args ...uint64) error {
	if runtime.GOARCH == "arm64" { // the kernel has taken its own copy of the number
		call := int32(number)
		if _, err := registerSet(unix.PTRACE_SETREGSET, tid, unix.NT_ARM_SYSTEM_CALL, unsafe.Pointer(&call), 4); err != nil {
			return err
		}
	} else {
		r[arch.enteredNumber] = number
	}
	return r.write(tid, args)
}

// again has a tracee that is leaving a system call make another. r is from the
// entry of the first.
func (r registers) again(tid int, number uint64, args ...uint64) error {
	r[arch.number] = number
	r[arch.instruction] -= arch.callSize
	return r.write(tid, args)
}

func (r registers) write(tid int, args []uint64) error {
	for i, arg := range args {
		r[arch.arguments[i]] = arg
	}
	_, err := registerSet(unix.PTRACE_SETREGSET, tid, unix.NT_PRSTATUS, unsafe.Pointer(&r), arch.registers*wordSize)
	return err
}

func registerSet(request, tid, set int, data unsafe.Pointer, size int) (int, error) {
	iov := unix.Iovec{Base: (*byte)(data)}
	iov.SetLen(size)
	if errno := tracee.Exchange(request, tid, uintptr(set), &iov); errno != 0 {
		return 0, errno
	}
	return int(iov.Len), nil
}
