package sock

import (
	"os"

	"golang.org/x/sys/unix"
)

// Waiter blocks a goroutine until a descriptor is ready, without a thread of its
// own. Unlike an os.File, it leaves the descriptor's flags alone, and the
// descriptor's events wake nothing between two waits.
type Waiter struct{ epoll *os.File }

// NewWaiter returns a Waiter, which costs one descriptor.
func NewWaiter() (*Waiter, error) {
	fd, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("epoll_create", err)
	}
	_ = unix.SetNonblock(fd, true) // which makes NewFile give it to Go's poller
	return &Waiter{os.NewFile(uintptr(fd), "epoll")}, nil
}

// Wait returns when fd has one of the events, an error or a hang-up.
func (w *Waiter) Wait(fd int, events uint32) error {
	conn, err := w.epoll.SyscallConn()
	if err != nil {
		return err
	}
	var added bool
	var addErr error
	err = conn.Read(func(epoll uintptr) bool {
		if !added {
			addErr, added = unix.EpollCtl(int(epoll), unix.EPOLL_CTL_ADD, fd, &unix.EpollEvent{Events: events}), true
		}
		var ready [1]unix.EpollEvent
		if n, _ := unix.EpollWait(int(epoll), ready[:], 0); n <= 0 && addErr == nil {
			return false
		}
		_ = unix.EpollCtl(int(epoll), unix.EPOLL_CTL_DEL, fd, nil)
		return true
	})
	if err == nil {
		err = os.NewSyscallError("epoll_ctl", addErr)
	}
	return err
}

// Close ends a Wait with an error, and returns once it has.
func (w *Waiter) Close() { _ = w.epoll.Close() }
