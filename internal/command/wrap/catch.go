//go:build amd64 || arm64

package wrap

import (
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Package os/signal would cost every wrapper three threads, which count against
// ulimit -u. So the handler is a few instructions of assembly that write the
// signal's number to a pipe.

// signalPipe is where the handler writes.
var signalPipe int64 //nolint:unused // the assembly reads it

func handlerAddress() uintptr

// catch installs handlers, and returns a function that waits for the next signal.
func catch(signals []unix.Signal) (next func() unix.Signal, err error) {
	var fds [2]int
	if err := unix.Pipe2(fds[:], unix.O_CLOEXEC|unix.O_NONBLOCK); err != nil {
		return nil, os.NewSyscallError("pipe", err)
	}
	_, _ = unix.FcntlInt(uintptr(fds[0]), unix.F_SETPIPE_SZ, 1) // the smallest size, to spare the user's pipe quota
	signalPipe = int64(fds[1])

	for _, sig := range signals {
		// Only the handler changes. Go's runtime has set up the stack and the way back.
		var action struct{ handler, flags, restorer, mask uintptr }
		const maskSize = unsafe.Sizeof(action.mask)
		_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(sig), 0, uintptr(unsafe.Pointer(&action)), maskSize, 0, 0)
		action.handler = handlerAddress()
		_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(sig), uintptr(unsafe.Pointer(&action)), 0, maskSize, 0, 0)
	}
	pipe := os.NewFile(uintptr(fds[0]), "signals")
	return func() unix.Signal {
		var number [1]byte
		_, _ = pipe.Read(number[:])
		return unix.Signal(number[0])
	}, nil
}
