package intercept

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

func (r *registers) number() uint64      { return r.Regs[8] }
func (r *registers) result() uint64      { return r.Regs[0] }
func (r *registers) stack() uint64       { return r.Sp }
func (r *registers) instruction() uint64 { return r.Pc }

func (r *registers) arguments() [6]*uint64 {
	return [6]*uint64{&r.Regs[0], &r.Regs[1], &r.Regs[2], &r.Regs[3], &r.Regs[4], &r.Regs[5]}
}

// setEntering changes the kernel's own copy of the number, which it has already
// taken from x8.
func (r *registers) setEntering(tid int, number uint64) error {
	value := int32(number)
	_, err := registerSet(unix.PTRACE_SETREGSET, tid, unix.NT_ARM_SYSTEM_CALL, unsafe.Pointer(&value), unsafe.Sizeof(value))
	return err
}

// rewind steps back over the four bytes of SVC.
func (r *registers) rewind(number uint64) { r.Regs[8], r.Pc = number, r.Pc-4 }
