package proc

import (
	"errors"
	"time"

	"golang.org/x/sys/unix"
)

// This file has the ways in which shim waits for something to end.

// Closed reports whether c is closed already.
func Closed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// Within waits for c to be closed, and reports whether that happened in time.
func Within(limit time.Duration, c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	case <-time.After(limit):
		return false
	}
}

// Background runs f, and closes the channel when it has returned.
func Background(f func()) <-chan struct{} {
	done := make(chan struct{})
	go func() { defer close(done); f() }()
	return done
}

// AwaitExit returns when a process has ended. It need not be a child of this one.
func AwaitExit(pid int) {
	pidfd, err := unix.PidfdOpen(pid, 0)
	if err != nil { // it is gone, or this is Linux before 5.3
		for !errors.Is(unix.Kill(pid, 0), unix.ESRCH) {
			time.Sleep(100 * time.Millisecond)
		}
		return
	}
	defer func() { _ = unix.Close(pidfd) }()
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		_, err = unix.Poll([]unix.PollFd{{Fd: int32(pidfd), Events: unix.POLLIN}}, -1)
	}
}
