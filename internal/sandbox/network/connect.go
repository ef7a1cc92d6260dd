package network

import (
	"errors"
	"fmt"
	"time"

	"golang.org/x/sys/unix"
)

// This file makes a connection that has been allowed, with the results and the waiting that the plugin's own call
// would have had.

// request is a call of connect, or another call that names an address or has to wait.
type request struct {
	*call
	socket *socket // nil in an audit, if the kernel has made it
	to     address
	sends  *message // a datagram for a unix socket

	deadline time.Time    // from SO_SNDTIMEO or SO_RCVTIMEO
	retry    func() error // while it waits
	retryAt  time.Time    // zero if only an event is awaited
}

// setDeadline starts the timeout that a socket's option gives, when the call first has to wait.
func (r *request) setDeadline(fd, option int) {
	timeout, err := unix.GetsockoptTimeval(fd, unix.SOL_SOCKET, option)
	if err == nil && timeout.Nano() > 0 && r.deadline.IsZero() {
		r.deadline = time.Now().Add(time.Duration(timeout.Nano()))
	}
}

func (r *request) isLate() bool { return !r.deadline.IsZero() && time.Now().After(r.deadline) }

func (g *gate) connect(c *call, at uint64, size int32) error {
	g.Signals.setBlocked(c, false)
	id, mode, err := c.place().stat()
	if err != nil {
		return err
	}
	to, err := c.readAddress(at, size)
	if err != nil {
		return err
	}
	if server, _ := to.internet(); isLocal(server) {
		g.freePort(server.Port()) // which may drop copies, so it comes first
	}
	r := &request{call: c, socket: g.copies[id], to: to}
	switch {
	case r.socket != nil:
	case r.to.isKernel(): // where a netlink socket sends anyway
		return nil
	case mode == connectedUntold:
		_ = unix.Chmod(c.place().path(), connected)
		return nil
	case mode == connected:
		return unix.EISCONN
	case g.canBorrow:
		if r.socket, err = g.borrow(c.place()); err != nil {
			return err
		}
	case g.Mode.Enforces && g.Offline && r.to.family() != unix.AF_UNIX:
		return unix.ENETUNREACH
	case g.Mode.Enforces:
		return fmt.Errorf("the plugin has tried to connect a socket that shim did not make (family %d)", r.to.family())
	case r.to.family() == unix.AF_UNIX:
		return g.connectUnix(r)
	default:
		return errProceed
	}
	r.socket.abandon()
	r.socket.place, r.socket.aimed = c.place(), true
	if r.socket.family == unix.AF_UNIX {
		return g.connectUnix(r)
	}
	return g.connectInternet(r)
}

// proceeds reports whether an allowed call is left to the kernel, as the gate only observes such a socket.
func (g *gate) proceeds(r *request) bool {
	return r.socket == nil && (!g.Mode.Enforces || g.Mode.FilesOnly)
}

// dial connects the plugin's socket.
func (g *gate) dial(r *request, to address) error {
	if g.proceeds(r) {
		return errProceed
	} else if r.sends != nil || r.socket.isUnixDatagram() {
		return g.carry(r, to)
	}
	blocks, err := r.socket.connect(to)
	if blocks && errors.Is(err, unix.EINPROGRESS) {
		_, err = r.socket.connect(to) // a server on this machine has answered already
	}
	return g.settle(r, to, blocks, err)
}

// connect never blocks, and reports whether the plugin's own call would.
func (s *socket) connect(to address) (blocks bool, err error) {
	flags, _ := unix.FcntlInt(uintptr(s.fd), unix.F_GETFL, 0)
	if blocks = flags&unix.O_NONBLOCK == 0 && s.kind != unix.SOCK_DGRAM; blocks {
		_, _ = unix.FcntlInt(uintptr(s.fd), unix.F_SETFL, flags|unix.O_NONBLOCK)
		defer func() { _, _ = unix.FcntlInt(uintptr(s.fd), unix.F_SETFL, flags) }()
	}
	return blocks, to.use(unix.SYS_CONNECT, s.fd)
}

func (s *socket) isConnected() bool {
	return addressOf(unix.SYS_GETPEERNAME, s.fd).family() != unix.AF_UNSPEC
}

// settle acts on the result of socket.connect.
func (g *gate) settle(r *request, to address, blocks bool, result error) error {
	s := r.socket
	inProgress := errors.Is(result, unix.EINPROGRESS) || errors.Is(result, unix.EALREADY)
	isFull := errors.Is(result, unix.EAGAIN) && s.family == unix.AF_UNIX
	switch {
	case s.kind == unix.SOCK_DGRAM, to.family() == unix.AF_UNSPEC: // it may be connected again
		return result
	case result == nil, errors.Is(result, unix.EISCONN):
		g.release(s, connected)
		return result
	case inProgress && !blocks && s.isConnected():
		g.release(s, connectedUntold)
		return result
	case inProgress:
		if err := g.watch(s, s.fd, unix.EPOLLOUT); err != nil {
			return err
		}
	case !isFull:
		return result
	}
	if !blocks {
		return result
	}
	r.setDeadline(s.fd, unix.SO_SNDTIMEO)
	if r.isLate() && inProgress {
		return unix.EINPROGRESS
	} else if r.isLate() {
		return result
	}
	g.Signals.setBlocked(r.call, true)
	if isFull {
		return g.wait(r, time.Now().Add(backlogInterval), func() error { return g.connectUnix(r) })
	}
	return g.wait(r, r.deadline, func() error { return g.dial(r, to) })
}

// watch has finishConnects look at s once, when fd is ready or has failed.
func (g *gate) watch(s *socket, fd int, events uint32) error {
	event := &unix.EpollEvent{Events: events | unix.EPOLLONESHOT, Fd: int32(s.inode)}
	err := unix.EpollCtl(g.epoll, unix.EPOLL_CTL_ADD, fd, event)
	if errors.Is(err, unix.EEXIST) {
		err = unix.EpollCtl(g.epoll, unix.EPOLL_CTL_MOD, fd, event)
	}
	if err != nil {
		return fmt.Errorf("its supervisor can't wait for a connection (%w)", err)
	}
	return nil
}

// wait leaves a call unanswered until an event, or until a time that is not zero. retry then gives the result.
func (g *gate) wait(r *request, until time.Time, retry func() error) error {
	r.socket.waiting, r.retry, r.retryAt = r, retry, until
	if !until.IsZero() && (g.nextRetry.IsZero() || until.Before(g.nextRetry)) {
		g.nextRetry = until
	}
	return errNoReply
}

// abandon ends the wait of an earlier connect on a socket. Its caller has most often left already, for a signal.
func (s *socket) abandon() {
	if s.waiting != nil {
		_ = s.waiting.answer(unix.EALREADY)
		s.waiting = nil
	}
}

// resume goes on with a socket's connection. It leaves a failure in the socket, unless a call waits to be told of it.
func (g *gate) resume(s *socket) {
	r := s.waiting
	s.waiting = nil
	if r != nil && r.isWaiting() {
		g.finish(r.call, r.retry())
	} else if s.standIn == nil && s.isConnected() {
		g.release(s, connectedUntold)
	}
}

func (g *gate) finishConnects() {
	var events [64]unix.EpollEvent
	n, _ := unix.EpollWait(g.epoll, events[:], 0)
	for _, event := range events[:max(n, 0)] {
		if s := g.copies[inode(event.Fd)]; s != nil {
			g.resume(s)
		}
	}
}

func (g *gate) retryConnects(now time.Time) {
	g.nextRetry = time.Time{}
	for _, s := range g.copies {
		switch r := s.waiting; {
		case r == nil || r.retryAt.IsZero():
		case now.Before(r.retryAt):
			_ = g.wait(r, r.retryAt, r.retry)
		default:
			g.resume(s)
		}
	}
}
