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
		registers: int(unsafe.Sizeof(*r)) / WordSize, result: int(r.Regs[0]), stack: int(r.Sp), instruction: int(r.Pc),
		arguments: [6]int{int(r.Regs[0]), int(r.Regs[1]), int(r.Regs[2]), int(r.Regs[3]), int(r.Regs[4]), int(r.Regs[5])},
		number:    int(r.Regs[8]), enteredNumber: int(r.Regs[8]), callSize: 4,
	}, arch)
}
