package relay

import (
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/sys/sock"
)

// pendingConn is the connection being made. When it can't be completed yet, the
// listener leaves the epoll set and later clients wait in its backlog.
type pendingConn struct {
	client, server int // -1 when there is none
	retry          time.Time
	delay          time.Duration // 0 unless paused
}

const maxDelay = 500 * time.Millisecond

func (d *pendingConn) due() bool { return d.delay > 0 && !time.Now().Before(d.retry) }

// retryNow brings a retry forward, because descriptors have been freed.
func (d *pendingConn) retryNow() { d.retry = time.Time{} }

// timeout is for epoll_wait.
func (d *pendingConn) timeout() int {
	if d.delay == 0 {
		return -1
	}
	return int(max(time.Until(d.retry), 0).Milliseconds()) + 1
}

// accept takes one client. If that fails, it pauses the listener and schedules a retry.
func (l *loop) accept() {
	d := &l.pending
	err := l.connect()
	paused := d.delay > 0
	if err != nil && !errors.Is(err, unix.EAGAIN) {
		l.trouble("accept", fmt.Errorf("new connections wait until others close: %w", err))
		l.pipes.closeIdle() // copying needs no descriptor, a connection does
	}
	if err != nil && !paused {
		_ = l.control(unix.EPOLL_CTL_DEL, l.Listener, 0)
	} else if err == nil && paused {
		err = l.control(unix.EPOLL_CTL_ADD, l.Listener, unix.EPOLLIN)
	}
	if err == nil {
		d.delay = 0
		return
	}
	d.delay = min(2*d.delay+time.Millisecond, maxDelay)
	d.retry = time.Now().Add(d.delay)
}

// connect pairs one client with the server. An error means: try again later.
func (l *loop) connect() (err error) {
	d := &l.pending
	if d.server < 0 {
		d.server, err = sock.New(unix.SOCK_NONBLOCK)
		if err != nil {
			return err
		}
	}
	if d.client < 0 {
		client, _, err := unix.Accept4(l.Listener, unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC)
		if errors.Is(err, unix.EAGAIN) {
			return nil
		} else if err != nil {
			return os.NewSyscallError("accept", err)
		}
		if l.Admit != nil {
			if err := l.Admit(client); err != nil {
				l.trouble("admit", err)
				sock.Close(client)
				return nil
			}
		}
		d.client = client
	}
	err = l.Connect(d.server)
	switch {
	case errors.Is(err, unix.EAGAIN):
		return err
	case err != nil:
		l.trouble("connect", err)
		sock.Close(d.client, d.server)
	case l.Divert != nil:
		l.Divert(d.client, d.server)
	default:
		client := &end{fd: d.client}
		client.peer = &end{fd: d.server, peer: client, server: true}
		l.ends[int32(d.client)], l.ends[int32(d.server)] = client, client.peer
		l.settle(client)
	}
	d.client, d.server = -1, -1
	return nil
}

func (l *loop) stopAccepting() {
	if l.Listener >= 0 {
		_ = l.control(unix.EPOLL_CTL_DEL, l.Listener, 0)
		sock.Close(l.Listener, l.pending.client, l.pending.server)
		l.Listener, l.pending = -1, pendingConn{client: -1, server: -1}
	}
}
