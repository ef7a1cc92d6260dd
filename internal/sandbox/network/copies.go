package network

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/sys/proc"
	"github.com/plugin-shim/plugin-shim/internal/sys/sock"
)

// This file keeps the gate's copies of the plugin's sockets. The life of a copy:
//
//	keep     the gate has made the socket (sockets.go), or borrows one that the kernel has made
//	release  the socket is connected or listens, and needs the gate no more
//	drop     the plugin has closed the socket (sweep.go)

// socket is the gate's copy of one of the plugin's sockets.
type socket struct {
	*held
	inode        inode // of what the plugin has: the socket itself, or its stand-in
	family, kind int
	place        place // where the plugin was last seen to have it

	aimed    bool // the gate has tried to connect it, so a port that it has is not of the plugin's choice
	borrowed bool
	watched  bool // see watchSends

	// Each of these is nil unless the socket has one.
	standIn   *standIn   // what the plugin has in its place
	waiting   *request   // the call that has no answer yet
	diversion *diversion // the gate's own connection, while that is being made
}

func (s *socket) port() uint16 {
	local, _ := addressOf(unix.SYS_GETSOCKNAME, s.fd).internet()
	return local.Port()
}

func (s *socket) isUnixDatagram() bool { return s.family == unix.AF_UNIX && s.kind == unix.SOCK_DGRAM }

func (s *socket) isInPlace() bool {
	found, _, _ := s.place.stat()
	return found == s.inode
}

func (g *gate) keep(descriptor *held, family, kind int) *socket {
	s := &socket{held: descriptor, inode: inodeOf(descriptor.fd), family: family, kind: kind}
	if other := g.copies[s.inode]; other != nil {
		g.drop(other)
	}
	g.copies[s.inode] = s
	return s
}

func inodeOf(fd int) inode {
	var st unix.Stat_t
	_ = unix.Fstat(fd, &st)
	return inode(st.Ino)
}

// borrow takes a copy of a socket that the gate has not made, as it can't in another network namespace. Docker's
// default profile refuses pidfd_getfd, but it refuses such a namespace too.
func (g *gate) borrow(p place) (*socket, error) {
	fd, err := takeDescriptor(proc.StatusNumber(p.tid, "Tgid"), int(p.fd))
	if err != nil {
		return nil, fmt.Errorf("a socket that shim did not make can't be reached (%w)", err)
	}
	taken, err := g.budget.hold(fd)
	if err != nil {
		return nil, err
	}
	family, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_DOMAIN)
	kind, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_TYPE)
	s := g.keep(taken, family, kind)
	s.borrowed = true
	return s, nil
}

func takeDescriptor(pid, fd int) (int, error) {
	process, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return -1, err
	}
	defer sock.Close(process)
	return unix.PidfdGetfd(process, fd, 0)
}

func canBorrow() bool {
	_, err := takeDescriptor(os.Getpid(), -1)
	return errors.Is(err, unix.EBADF)
}

// Some clients call connect again to learn the result, which the kernel gives once. By then the gate has no copy, and
// could not tell when to forget a note of its own. So it leaves its note in the socket's mode. Programs set that too,
// but never with the sticky bit.
const (
	connectedUntold = unix.S_ISVTX | 0o701 // the next connect succeeds
	connected       = unix.S_ISVTX | 0o700 // the next connect fails with EISCONN
)

// release drops a copy, and leaves one of those notes.
func (g *gate) release(s *socket, note uint32) {
	_ = unix.Fchmod(s.fd, note)
	g.drop(s)
}

// drop closes a copy and all that belongs to it, unless that has been done.
func (g *gate) drop(s *socket) {
	if s.fd < 0 {
		return
	}
	s.abandon()
	s.endDiversion()
	if s.watched {
		g.noteChanges()
	}
	if s.standIn != nil {
		s.standIn.theirs.close()
	}
	delete(g.copies, s.inode)
	s.close()
}
