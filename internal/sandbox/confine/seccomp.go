package confine

import (
	"errors"
	"math"
	"os"
	"runtime"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"
)

// abi is a way of making system calls. A 64-bit kernel also takes those of its
// 32-bit relative, under other numbers.
type abi struct {
	arch       uint32
	socket     []uint32 // calls whose first argument is an address family
	socketcall []uint32 // the old call whose arguments a filter can't see
	keyring    []uint32 // add_key, request_key and keyctl
	connect    uint32
}

var abis = map[string][]abi{
	"amd64": {
		{unix.AUDIT_ARCH_X86_64, []uint32{41, 53}, nil, []uint32{248, 249, 250}, 42},
		{unix.AUDIT_ARCH_I386, []uint32{359, 360}, []uint32{102}, []uint32{286, 287, 288}, 362},
	},
	"arm64": {
		{unix.AUDIT_ARCH_AARCH64, []uint32{198, 199}, nil, []uint32{217, 218, 219}, 203},
		{unix.AUDIT_ARCH_ARM, []uint32{281, 288}, nil, []uint32{309, 310, 311}, 283},
	},
}

const (
	ioUringSetup = 425        // everywhere. A ring can make sockets too.
	x32Bit       = 0x40000000 // marks the x32 form of an amd64 call

	// Offsets in struct seccomp_data, on a little-endian machine.
	numberAt, archAt, firstArgumentAt = 0, 4, 16
)

// eachABI returns a filter with a block for each way of making calls. A call that its block
// does not decide is allowed.
func eachABI(block func(index int, a abi) []unix.SockFilter) (filter []unix.SockFilter) {
	for i, a := range abis[runtime.GOARCH] {
		calls := slices.Concat(steps(load(numberAt)), block(i, a), steps(accept))
		filter = append(filter, when(load(archAt), a.arch, calls...)...)
	}
	return append(filter, fail(unix.ENOSYS))
}

// RefuseKeyrings is for a thread whose Limits had GateFollows, and that gets no gate after all.
func RefuseKeyrings() error { return refuseCalls(true, false) }

// refuseCalls installs a filter that refuses the kernel's keyrings, any socket but a unix one, or both.
func refuseCalls(noKeyrings, noNetwork bool) error {
	_, err := install(0, eachABI(func(_ int, a abi) []unix.SockFilter {
		block := steps(keepBits(^uint32(x32Bit)))
		var absent []uint32
		if noKeyrings {
			absent = a.keyring
		}
		if noNetwork {
			absent = slices.Concat([]uint32{ioUringSetup}, a.socketcall, absent)
			for _, number := range a.socket {
				family := when(argument(0), unix.AF_UNIX, accept)
				block = append(block, ifEqual(number, append(family, fail(unix.ENETUNREACH))...)...)
			}
		}
		for _, number := range absent {
			block = append(block, ifEqual(number, fail(unix.ENOSYS))...)
		}
		return block
	}))
	return err
}

// Traced is a call at which a thread stops for its tracer.
type Traced struct {
	Numbers [2]uint32 // the native and the 32-bit one; 0 stands for no call
	Request uint32    // if it is not 0, the call stops only with this second argument
	Except  uint32    // if it is not 0, the call does not stop with this first argument
}

// InstallTrace has the calling thread stop at these calls. The tracer is told the call's index.
func InstallTrace(calls []Traced) error {
	_, err := install(0, eachABI(func(i int, _ abi) []unix.SockFilter {
		block := ifEqual(ioUringSetup, fail(unix.ENOSYS)) // a ring opens files unseen
		for index, call := range calls {
			stop := steps(verdict(unix.SECCOMP_RET_TRACE | uint32(index)))
			if call.Request != 0 {
				stop = append(when(argument(1), call.Request, stop...), accept)
			}
			if call.Except != 0 {
				stop = append(when(argument(0), call.Except, accept), stop...)
			}
			if call.Numbers[i] != 0 {
				block = append(block, ifEqual(call.Numbers[i], stop...)...)
			}
		}
		return block
	}))
	return err
}

// install returns the filter's listener, if flags ask for one.
func install(flags uintptr, filter []unix.SockFilter) (listener int, err error) {
	if abis[runtime.GOARCH] == nil {
		return -1, errors.New("shim has no seccomp filter for " + runtime.GOARCH)
	}
	flags |= unix.SECCOMP_FILTER_FLAG_SPEC_ALLOW // or kernels before 5.16 slow the program down against Spectre
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	fd, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, flags, uintptr(unsafe.Pointer(&program)))
	if errno != 0 {
		return -1, os.NewSyscallError("seccomp", errno)
	}
	return int(fd), nil
}

// verdict ends the filter with one of the SECCOMP_RET values.
func verdict(value uint32) unix.SockFilter {
	return unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: value}
}

var accept = verdict(unix.SECCOMP_RET_ALLOW)

func fail(errno unix.Errno) unix.SockFilter { return verdict(unix.SECCOMP_RET_ERRNO | uint32(errno)) }

func load(offset uint32) unix.SockFilter {
	return unix.SockFilter{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: offset}
}

// ifEqual runs then if the loaded word is value, and skips it otherwise.
func ifEqual(value uint32, then ...unix.SockFilter) []unix.SockFilter {
	test := unix.SockFilter{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: value}
	if len(then) <= math.MaxUint8 {
		test.Jf = uint8(len(then))
		return append(steps(test), then...)
	}
	test.Jt = 1 // a condition's jump has to fit in a byte, so a plain jump follows it
	return append(steps(test, unix.SockFilter{Code: unix.BPF_JMP | unix.BPF_JA, K: uint32(len(then))}), then...)
}

// when runs then if the word that first yields is value.
func when(first unix.SockFilter, value uint32, then ...unix.SockFilter) []unix.SockFilter {
	return append(steps(first), ifEqual(value, then...)...)
}

// argument loads the low half of an argument, which is all that these calls read.
func argument(n uint32) unix.SockFilter { return load(firstArgumentAt + 8*n) }

func keepBits(mask uint32) unix.SockFilter {
	return unix.SockFilter{Code: unix.BPF_ALU | unix.BPF_AND | unix.BPF_K, K: mask}
}

func steps(list ...unix.SockFilter) []unix.SockFilter { return list }
