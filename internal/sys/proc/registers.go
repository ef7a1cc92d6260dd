package proc

import (
	"errors"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"
)

// architecture is how a kind of processor makes system calls. Each register is given
// by its place in the kernel's struct user_regs_struct.
type architecture struct {
	registers                  int // how many there are
	result, stack, instruction int
	arguments                  [6]int
	number, enteredNumber      int    // of the call: before its instruction, and once it is entered
	callSize                   uint64 // of that instruction, in bytes
}

// Supported says whether this package knows the registers of this kind of processor.
var arch, Supported = map[string]architecture{
	"amd64": {
		registers: 27, result: 10, stack: 19, instruction: 16, arguments: [6]int{14, 13, 12, 7, 9, 8}, number: 10,
		enteredNumber: 15, callSize: 2,
	},
	"arm64": {
		registers: 34, result: 0, stack: 31, instruction: 32, arguments: [6]int{0, 1, 2, 3, 4, 5}, number: 8,
		enteredNumber: 8, callSize: 4,
	},
}[runtime.GOARCH]

// Registers are those of a stopped 64-bit tracee.
type Registers [34]uint64

// ReadRegisters fails for a 32-bit program.
func ReadRegisters(tid int) (r Registers, err error) {
	size, err := registerSet(unix.PTRACE_GETREGSET, tid, unix.NT_PRSTATUS, unsafe.Pointer(&r), len(r)*WordSize)
	if err == nil && size != arch.registers*WordSize {
		err = errors.New("not a 64-bit program")
	}
	return r, err
}

// Number is that of the system call that the tracee has entered.
func (r Registers) Number() uint64 { return r[arch.enteredNumber] }

// Argument is one of that call's arguments.
func (r Registers) Argument(i int) uint64 { return r[arch.arguments[i]] }

// Result is that of the system call that the tracee is leaving.
func (r Registers) Result() int64 { return int64(r[arch.result]) }

// Stack is the stack pointer.
func (r Registers) Stack() uint64 { return r[arch.stack] }

// Instruction is the address of the next instruction.
func (r Registers) Instruction() uint64 { return r[arch.instruction] }

// Return gives a tracee that is leaving a system call these registers, with another result.
func (r Registers) Return(tid int, result int64) error {
	r[arch.result] = uint64(result)
	return r.SetArguments(tid)
}

// Replace turns the system call that the tracee is entering into another.
func (r Registers) Replace(tid int, number uint64, args ...uint64) error {
	if runtime.GOARCH == "arm64" { // the kernel has taken its own copy of the number
		call := int32(number)
		if _, err := registerSet(unix.PTRACE_SETREGSET, tid, unix.NT_ARM_SYSTEM_CALL, unsafe.Pointer(&call), 4); err != nil {
			return err
		}
	} else {
		r[arch.enteredNumber] = number
	}
	return r.SetArguments(tid, args...)
}

// Again has a tracee that is leaving a system call make another. r is from the
// entry of the first, or else args has all the arguments.
func (r Registers) Again(tid int, number uint64, args ...uint64) error {
	r[arch.number] = number
	r[arch.instruction] -= arch.callSize
	return r.SetArguments(tid, args...)
}

// SetArguments gives a tracee these registers, with other first arguments.
func (r Registers) SetArguments(tid int, args ...uint64) error {
	for i, arg := range args {
		r[arch.arguments[i]] = arg
	}
	_, err := registerSet(unix.PTRACE_SETREGSET, tid, unix.NT_PRSTATUS, unsafe.Pointer(&r), arch.registers*WordSize)
	return err
}

// The kernel's own results for a call that a signal has interrupted.
const (
	RestartIfAsked = -512 // ERESTARTSYS: it fails with EINTR, unless the handler has SA_RESTART
	restartAlways  = -513 // ERESTARTNOINTR
)

// Restart is for a thread that has stopped to take a signal. If the signal has interrupted a system call for which
// wanted returns true, the call runs again after the handler, and does not fail with EINTR.
func Restart(tid int, wanted func(number int, args [6]uint64) bool) {
	r, err := ReadRegisters(tid)
	if err != nil {
		return
	}
	var args [6]uint64
	for i := range args {
		args[i] = r.Argument(i)
	}
	if runtime.GOARCH == "arm64" {
		// The kernel has stepped back to the call's instruction. It undoes that for EINTR, unless the tracer changes
		// the program counter. A tag in the top byte is such a change, and the processor ignores it.
		const callInstruction, tag = 0xd4000001, 1 << 56
		if uint32(MemoryOf(tid).Word(r.Instruction())) == callInstruction && wanted(int(r.Number()), args) {
			r[arch.instruction] |= tag
			_ = r.SetArguments(tid)
		}
	} else if r.Result() == RestartIfAsked && wanted(int(r.Number()), args) {
		_ = r.Return(tid, restartAlways)
	}
}

func registerSet(request, tid, set int, data unsafe.Pointer, size int) (int, error) {
	iov := unix.Iovec{Base: (*byte)(data)}
	iov.SetLen(size)
	if errno := PtraceWith(request, tid, uintptr(set), &iov); errno != 0 {
		return 0, errno
	}
	return int(iov.Len), nil
}
