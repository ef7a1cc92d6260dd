package network

import (
	"cmp"
	"errors"
	"io"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// This file replaces a UDP socket by one end of a socket pair, since the gate could not see what is written to it. That
// is done to a socket that is aimed at a name server, or that may not send. The gate keeps the UDP socket for its
// addresses, and answers the calls that ask for those.

// standIn is such a pair.
type standIn struct {
	ours, theirs *held                   // as files. pump closes ours, and the gate's thread closes theirs
	tid          uint32                  // of the thread that has aimed the socket first
	peer         atomic.Pointer[address] // at which it was last aimed
	failure      atomic.Uint32           // an errno
}

// replace puts one end of a new pair in the place of a call's socket.
func (g *gate) replace(c *call, s *socket) (*standIn, error) {
	flags, err := descriptorFlags(int(c.tid), c.place().fd)
	if err != nil {
		return nil, wrapShortage(err)
	}
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, wrapShortage(err)
	}
	ours, oursErr := g.budget.hold(pair[0])
	theirs, theirsErr := g.budget.hold(pair[1])
	if timeout, err := unix.GetsockoptTimeval(s.fd, unix.SOL_SOCKET, unix.SO_RCVTIMEO); err == nil && theirs != nil {
		_ = unix.SetsockoptTimeval(theirs.fd, unix.SOL_SOCKET, unix.SO_RCVTIMEO, timeout)
	}
	if err = cmp.Or(oursErr, theirsErr); err == nil {
		_, err = c.give(theirs.fd, unix.SECCOMP_ADDFD_FLAG_SETFD, flags)
	}
	if err != nil {
		ours.close()
		theirs.close()
		return nil, err
	}
	s.place = c.place()
	_ = unix.SetNonblock(ours.fd, true)
	ours.toFile()
	theirs.toFile()
	_ = unix.SetNonblock(theirs.fd, flags&unix.O_NONBLOCK != 0)
	return &standIn{ours: ours, theirs: theirs, tid: c.tid}, nil
}

// pump passes on what the plugin writes to a stand-in, until it is closed or has failed.
func (in *standIn) pump(limit int, take func(datagram []byte)) {
	buffer := make([]byte, limit)
	for {
		n, err := in.ours.file.Read(buffer)
		if isEmpty := errors.Is(err, io.EOF) && !in.isClosed(); err != nil && !isEmpty {
			break
		}
		take(slices.Clone(buffer[:n]))
	}
	put(in.theirs, []byte{0}) // if an end is closed with something to read, the other end gets ECONNRESET
	in.ours.close()
}

// isClosed tells the end of the pair from an empty datagram. It is for the goroutine that closes ours.
func (in *standIn) isClosed() bool {
	state := []unix.PollFd{{Fd: int32(in.ours.fd), Events: unix.POLLRDHUP}}
	_, _ = unix.Poll(state, 0)
	return state[0].Revents != 0
}

// aimStandIn is called once the gate's copy is connected to the peer. A stand-in that has failed is replaced in turn.
func (g *gate) aimStandIn(c *call, s *socket, peer address) error {
	if s.standIn != nil && s.standIn.failure.Load() == 0 {
		s.standIn.peer.Store(&peer)
		return nil
	}
	in, err := g.replace(c, s)
	if err != nil {
		return err
	} else if s.standIn != nil {
		s.standIn.theirs.close()
	}
	in.peer.Store(&peer)
	delete(g.copies, s.inode)
	s.standIn, s.inode, s.aimed = in, inodeOf(in.theirs.fd), true
	g.copies[s.inode] = s
	go in.pump(maxDatagram, func(query []byte) { g.ask(in, query) })
	return nil
}

// put drops a datagram for which the other end has no room, as UDP does.
func put(end *held, datagram []byte) {
	if conn, err := end.file.SyscallConn(); err == nil && datagram != nil {
		_ = conn.Control(func(fd uintptr) { _ = unix.Send(int(fd), datagram, unix.MSG_NOSIGNAL|unix.MSG_DONTWAIT) })
	}
}

// fail makes the plugin's reads fail: with this errno if the gate answers them, and otherwise with ECONNRESET.
func (in *standIn) fail(errno unix.Errno) {
	in.failure.Store(uint32(errno))
	_ = in.ours.file.SetReadDeadline(time.Now())
}

// replaced returns the socket of a call if the plugin has a stand-in for it.
func (g *gate) replaced(c *call) *socket {
	if len(g.copies) == 0 {
		return nil
	}
	id, _, _ := c.place().stat()
	if s := g.copies[id]; s != nil && s.standIn != nil {
		return s
	}
	return nil
}

// tellAddress answers getsockname and getpeername.
func (g *gate) tellAddress(c *call) error {
	s := g.replaced(c)
	if s == nil {
		return errProceed
	}
	return c.writeAddress(c.args[1], c.args[2], addressOf(uintptr(c.number), s.fd))
}

// receive answers recvfrom and recvmsg, for which the kernel would name no sender. Resolvers check that.
func (g *gate) receive(c *call) error {
	s := g.replaced(c)
	if s == nil {
		return errProceed
	}
	s.abandon()
	return g.takeDatagram(&request{call: c, socket: s})
}

func (g *gate) takeDatagram(r *request) error {
	in, data := r.socket.standIn, make([]byte, maxDatagram)
	peek := messageFlags(int(r.number), r.args) & unix.MSG_PEEK
	n, _, err := unix.Recvfrom(in.theirs.fd, data, peek|unix.MSG_DONTWAIT)
	switch failure := unix.Errno(in.failure.Load()); {
	case n <= 0 && failure != 0:
		return failure
	case errors.Is(err, unix.EAGAIN) && mayBlock(int(r.tid), int(r.number), r.args):
		return g.awaitDatagram(r)
	case err != nil:
		return err
	}
	if err = r.message().received(data[:n], *in.peer.Load()); err == nil && r.answer(0) == nil {
		return errNoReply
	}
	if peek == 0 { // a signal has interrupted the call, which may be made again
		put(in.ours, data[:n])
	}
	return err
}

func (g *gate) awaitDatagram(r *request) error {
	fd := r.socket.standIn.theirs.fd
	r.setDeadline(fd, unix.SO_RCVTIMEO)
	if r.isLate() {
		return unix.EAGAIN
	}
	if err := g.watch(r.socket, fd, unix.EPOLLIN); err != nil {
		return err
	}
	return g.wait(r, r.deadline, func() error { return g.takeDatagram(r) })
}
