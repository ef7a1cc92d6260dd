package relay

import (
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"
)

// end is one socket of a connection, and the flow of bytes from it to its peer.
type end struct {
	fd      int
	peer    *end
	server  bool
	watched uint32 // its events in the epoll set

	pipe     *pipe  // holds bytes that the peer has not taken; nil when there are none
	held     int    // how many
	rescued  []byte // what the pipe held when splice was refused
	blocked  bool   // the peer has no room
	finished bool
	wide     bool // the peer's send buffer is enlarged
}

const copySize = 128 << 10

// move gives the flow from e one turn.
func (l *loop) move(e *end) {
	if e.rescued != nil {
		sent := l.send(e, e.rescued)
		e.rescued = e.rescued[sent:]
		if len(e.rescued) == 0 {
			e.rescued = nil
		}
		return
	}
	if e.pipe == nil {
		l.fill(e)
	}
	if e.pipe != nil {
		l.empty(e)
	}
}

// fill splices from e into a pipe, which e keeps if any bytes arrived. The pipe
// starts empty, so EAGAIN can only mean that the socket is too.
func (l *loop) fill(e *end) {
	p, err := l.pipes.take()
	if err != nil {
		l.trouble("pipe", fmt.Errorf("copying instead of splicing: %w", err))
	}
	if p == nil {
		l.copy(e)
		return
	}
	n, errno := splice(e.fd, p.w, 1<<30)
	if errno == 0 && n > 0 {
		e.pipe, e.held = p, n
		l.pace(e, n)
		return
	}
	l.pipes.put(p)
	switch errno {
	case unix.EAGAIN, unix.EINTR:
		e.blocked = false
	case 0, unix.ECONNRESET:
		l.finish(e)
	default:
		l.giveUpSplicing(errno)
	}
}

// empty splices from e's pipe to its peer. The pipe is not empty, so EAGAIN
// can only mean that the peer is full.
func (l *loop) empty(e *end) {
	n, errno := splice(e.pipe.r, e.peer.fd, e.held)
	switch errno {
	case 0:
		l.stats.Spliced += int64(n)
		e.held -= n
	case unix.EAGAIN, unix.EINTR:
	case unix.EPIPE, unix.ECONNRESET:
		l.finish(e)
		return
	default:
		l.giveUpSplicing(errno)
		e.rescued = make([]byte, e.held)
		read, _ := unix.Read(e.pipe.r, e.rescued)
		if read != e.held {
			l.finish(e) // never deliver a stream with a hole in it
			return
		}
		e.held = 0
	}
	if e.held == 0 {
		l.releasePipe(e)
	}
	e.blocked = e.held > 0 || e.rescued != nil
}

// copy moves bytes without a pipe. It takes from the socket only what the peer
// accepted, so a blocked flow holds no memory here.
func (l *loop) copy(e *end) {
	if l.buffer == nil {
		l.buffer = make([]byte, copySize)
	}
	n, errno := sendOrRecv(unix.SYS_RECVFROM, e.fd, l.buffer, unix.MSG_PEEK)
	switch {
	case errno == unix.EAGAIN, errno == unix.EINTR:
		e.blocked = false
	case errno != 0, n == 0:
		l.finish(e)
	default:
		sent := l.send(e, l.buffer[:n])
		if sent == 0 {
			return
		}
		taken, _ := sendOrRecv(unix.SYS_RECVFROM, e.fd, l.buffer[:sent], 0)
		if taken != sent {
			l.finish(e) // never deliver a byte twice
		}
	}
}

// send writes to e's peer and returns how much it took.
func (l *loop) send(e *end, data []byte) int {
	n, errno := sendOrRecv(unix.SYS_SENDTO, e.peer.fd, data, unix.MSG_NOSIGNAL)
	if errno != 0 && errno != unix.EAGAIN && errno != unix.EINTR {
		l.finish(e)
		return 0
	}
	l.stats.Copied += int64(n)
	e.blocked = n < len(data)
	return n
}

// sendOrRecv makes no garbage, unlike the functions of package unix.
func sendOrRecv(call uintptr, fd int, data []byte, flags uintptr) (int, unix.Errno) {
	n, _, errno := unix.RawSyscall6(call, uintptr(fd), uintptr(unsafe.Pointer(&data[0])), uintptr(len(data)), flags, 0, 0)
	return max(int(n), 0), errno
}

// finish ends the flow from e: its peer reads end-of-file, and whoever writes
// to e gets EPIPE. The opposite flow goes on.
func (l *loop) finish(e *end) {
	if e.finished {
		return
	}
	if !e.peer.finished && l.ServerClosed != nil && serverLeft(e) {
		l.ServerClosed()
	}
	if l.Progress != nil {
		l.Progress(l.stats)
	}
	e.finished, e.blocked = true, false
	l.releasePipe(e)
	_ = unix.Shutdown(e.peer.fd, unix.SHUT_WR)
	_ = unix.Shutdown(e.fd, unix.SHUT_RD)
}

func serverLeft(e *end) bool {
	if !e.server {
		e = e.peer
	}
	n, _ := unix.Poll([]unix.PollFd{{Fd: int32(e.fd)}}, 0) // only a hang-up counts
	return n > 0
}

func (l *loop) releasePipe(e *end) {
	switch {
	case e.pipe == nil:
	case e.held == 0:
		l.pipes.put(e.pipe)
	default:
		l.pipes.discard(e.pipe)
	}
	e.pipe, e.held = nil, 0
}

func (l *loop) giveUpSplicing(errno unix.Errno) {
	l.trouble("splice", fmt.Errorf("copying instead of splicing: splice: %w", errno))
	l.pipes.refused = true
}
