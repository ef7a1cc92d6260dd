package settings

import "golang.org/x/sys/unix"

const (
	// maxHandover fits both the buffer of intercept.TakeOver and one variable.
	maxHandover = 60 << 10
	// maxPart is how much of a message one variable holds. The kernel refuses a variable of 128 KiB.
	maxPart = 120 << 10
)

// roomForMessage is what execve takes, less some for the host's own variables. That is a quarter of the stack's limit,
// and at most 6 MiB, so it is usually 1.75 MiB.
func roomForMessage() int {
	const forHost = 256 << 10
	var stack unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_STACK, &stack)
	return int(min(stack.Cur/4, 6<<20)) - forHost
}
