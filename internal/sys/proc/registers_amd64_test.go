package proc

import (
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestTheRegistersAreWhereTheKernelHasThem(t *testing.T) {
	var places Registers
	for i := range places {
		places[i] = uint64(i)
	}
	r := (*unix.PtraceRegs)(unsafe.Pointer(&places))
	require.Equal(t, architecture{
		registers: int(unsafe.Sizeof(*r)) / WordSize, result: int(r.Rax), stack: int(r.Rsp), instruction: int(r.Rip),
		arguments: [6]int{int(r.Rdi), int(r.Rsi), int(r.Rdx), int(r.R10), int(r.R8), int(r.R9)},
		number:    int(r.Rax), enteredNumber: int(r.Orig_rax), callSize: 2,
	}, arch)
}
