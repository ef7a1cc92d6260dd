package relay

import (
	"cmp"
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/sys/sock"
)

// loop is the state of a relay, owned by its goroutine.
type loop struct {
	Config
	epoll, wake int
	ends        map[int32]*end
	pending     pendingConn
	pipes       pipes
	buffer      []byte // for copying; made on first need
	wide        int    // sockets with an enlarged send buffer
	lastRequest time.Time
	reported    map[string]bool
	stats       Stats
}

func newLoop(cfg Config) (*loop, error) {
	l := &loop{Config: cfg, ends: map[int32]*end{}, reported: map[string]bool{}}
	l.pending = pendingConn{client: -1, server: -1}
	var epollErr, wakeErr error
	l.epoll, epollErr = unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	l.wake, wakeErr = unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	// Two copies of the listener show that there are descriptors enough for one connection.
	first, firstErr := unix.FcntlInt(uintptr(l.Listener), unix.F_DUPFD_CLOEXEC, 0)
	second, secondErr := unix.FcntlInt(uintptr(l.Listener), unix.F_DUPFD_CLOEXEC, 0)
	sock.Close(first, second)
	watchWakeErr := l.control(unix.EPOLL_CTL_ADD, l.wake, unix.EPOLLIN)
	watchListenerErr := l.control(unix.EPOLL_CTL_ADD, l.Listener, unix.EPOLLIN)
	if err := cmp.Or(epollErr, wakeErr, firstErr, secondErr, watchWakeErr, watchListenerErr); err != nil {
		l.close()
		return nil, os.NewSyscallError("relay", err)
	}
	return l, nil
}

func (l *loop) run(r *Relay) {
	var events [64]unix.EpollEvent
	for busy := false; !r.closed.Load(); {
		if r.draining.Load() {
			l.stopAccepting()
			if len(l.ends) == 0 {
				return
			}
		}
		n, err := l.wait(events[:], busy)
		if err != nil {
			l.trouble("epoll", os.NewSyscallError("epoll_wait", err))
			return
		}
		busy = n > 0
		shouldAccept := l.pending.due()
		for _, event := range events[:n] {
			switch e := l.ends[event.Fd]; {
			case e != nil:
				l.serve(e, event.Events)
			case int(event.Fd) == l.wake:
				_, _ = unix.Read(l.wake, make([]byte, 8))
			case int(event.Fd) == l.Listener:
				shouldAccept = true
			}
		}
		// Accept last: a new socket may reuse a number that the batch mentions.
		if shouldAccept {
			l.accept()
		}
	}
}

// lull is how long a relay must be quiet to count as idle. A timeout shorter
// than a clock tick would reprogram the hardware timer for every message.
const lull = 10 * time.Millisecond

// wait sleeps until a socket is ready.
func (l *loop) wait(events []unix.EpollEvent, busy bool) (int, error) {
	timeout := int(lull.Milliseconds())
	if !busy {
		l.pipes.shrink()
		timeout = l.pending.timeout()
		if l.Progress != nil {
			l.Progress(l.stats)
		}
	}
	n, err := unix.EpollWait(l.epoll, events, timeout)
	if errors.Is(err, unix.EINTR) {
		return 0, nil
	}
	return n, err
}

// serve acts on what epoll said of one socket.
func (l *loop) serve(e *end, events uint32) {
	switch {
	case events&unix.EPOLLHUP != 0:
		l.finish(e.peer) // nothing more can be written to e
	case events&(unix.EPOLLOUT|unix.EPOLLERR) != 0 && e.peer.blocked:
		l.move(e.peer)
	}
	if events&^unix.EPOLLOUT != 0 && !e.finished && !e.blocked {
		l.callHooks(e)
		l.move(e)
	}
	l.settle(e)
}

// callHooks calls Greeting or BeforeRequest, before bytes from e are passed on.
func (l *loop) callHooks(e *end) {
	switch {
	case e.server && l.Greeting != nil:
		start := make([]byte, 16)
		if n, _ := sendOrRecv(unix.SYS_RECVFROM, e.fd, start, unix.MSG_PEEK); n > 0 {
			l.Greeting(start[:n])
			l.Greeting = nil
		}
	case !e.server && l.BeforeRequest != nil && time.Since(l.lastRequest) >= time.Millisecond:
		l.lastRequest = time.Now()
		l.BeforeRequest()
	}
}

// settle closes a connection whose directions have both finished, and
// otherwise waits for what it needs next.
func (l *loop) settle(e *end) {
	if !e.finished || !e.peer.finished {
		err := errors.Join(l.watch(e), l.watch(e.peer))
		if err == nil {
			return
		}
		l.trouble("epoll", os.NewSyscallError("epoll_ctl", err))
	}
	l.drop(e)
	l.drop(e.peer)
	l.pending.retryNow()
}

// watch keeps e's place in the epoll set up to date. The set is
// level-triggered, so it holds only events that will be acted on.
func (l *loop) watch(e *end) error {
	var want uint32
	if !e.finished && !e.blocked {
		want |= unix.EPOLLIN
	}
	if e.peer.blocked {
		want |= unix.EPOLLOUT
	}
	if !e.peer.finished {
		want |= unix.EPOLLHUP
	}
	op := unix.EPOLL_CTL_MOD
	switch {
	case want == e.watched:
		return nil
	case want == 0:
		op = unix.EPOLL_CTL_DEL
	case e.watched == 0:
		op = unix.EPOLL_CTL_ADD
	}
	e.watched = want
	return l.control(op, e.fd, want)
}

func (l *loop) control(op, fd int, events uint32) error {
	return unix.EpollCtl(l.epoll, op, fd, &unix.EpollEvent{Events: events, Fd: int32(fd)})
}

func (l *loop) drop(e *end) {
	if e.watched != 0 {
		// Closing is not enough while a forked child has a copy of the socket.
		_ = l.control(unix.EPOLL_CTL_DEL, e.fd, 0)
	}
	if e.wide {
		l.wide--
	}
	l.releasePipe(e)
	delete(l.ends, int32(e.fd))
	sock.Close(e.fd)
}

func (l *loop) close() {
	for _, e := range l.ends {
		l.drop(e)
	}
	l.stopAccepting()
	l.pipes.shrink()
	l.pipes.closeIdle()
	sock.Close(l.epoll, l.wake)
}

func (l *loop) trouble(kind string, err error) {
	if l.Trouble != nil && !l.reported[kind] {
		l.reported[kind] = true
		l.Trouble(err)
	}
}
