package gate

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/sandbox/network/destination"
	"github.com/plugin-shim/plugin-shim/internal/sys/proc"
	"github.com/plugin-shim/plugin-shim/internal/sys/sock"
	"github.com/plugin-shim/plugin-shim/internal/sys/tracee"
)

// This file makes the plugin's sockets, and keeps a copy of each until it is connected, listens or is closed.

// socket is the gate's copy of one of the plugin's sockets.
type socket struct {
	fd           int
	inode        inode
	family, kind int
	place        place // where the plugin was last seen to have it
	aimed        bool  // the gate has tried to connect it, so a port that it has is not of the plugin's choice
	borrowed     bool
	watched      bool     // see watchSends
	standIn      *standIn // what the plugin has in its place, whose inode it then has too

	waiting *request // the call that has no answer yet
	// See divert.
	server     int // -1 if there is none
	divertedTo netip.AddrPort
	divertedAt time.Time
}

// The gate notes in a socket's permission bits why it has let go of its copy. Some clients call connect again to
// learn the result, which the kernel gives once.
const (
	connectedUntold = 0o701
	connected       = 0o700
)

func (g *gate) socket(c *call) error {
	want, flags := kindOf(c), int(int32(c.args[1]))
	isUnixDatagram := want.family == unix.AF_UNIX && want.isDatagram()
	mutes := isUnixDatagram || want.isDatagram() && !g.Lists.Allows(destination.Anywhere)
	// A socket from the gate would lead out of a network namespace, such as an offline plugin's or a wrapper's.
	network, err := os.Readlink(tracee.Dir(int(c.tid)) + "/ns/net")
	isElsewhere := g.Offline || network != g.network && (err == nil || !mutes)
	if !want.isOrdinary() && (!want.isICMP() || !isElsewhere) {
		if err := g.judgeKind(c, want); err != nil {
			return err
		}
	}
	switch isMultipath := want.protocol == unix.IPPROTO_MPTCP && g.Mode.Lists; { // which could add addresses unchecked
	case isMultipath && isElsewhere:
		return unix.EPROTONOSUPPORT
	case isMultipath:
		want.protocol = unix.IPPROTO_TCP // as it becomes with most servers
	case isElsewhere && !isUnixDatagram && (want.family != unix.AF_UNIX || g.canBorrow):
		return errProceed
	}
	g.sweepEarly()
	if err := g.reserve(1); err != nil {
		return err
	}
	fd, err := unix.Socket(want.family, flags|unix.SOCK_CLOEXEC, want.protocol)
	if err != nil {
		g.budget.give(1)
		return blame(err)
	}
	if want.isDatagram() {
		want.kind = unix.SOCK_DGRAM
	}
	s := g.keep(fd, want.family, want.kind)
	s.place.tid = int(c.tid)
	if mutes {
		err = mute(fd) // after a refusal, a resolver would not go on to the call that shows what it wants
	}
	if err == nil {
		s.place.fd, err = c.give(fd, unix.SECCOMP_ADDFD_FLAG_SEND, flags)
		if err == nil {
			return errNoReply
		} else if errors.Is(err, unix.EINVAL) { // Linux 5.13 takes two steps
			s.place.fd, err = c.give(fd, 0, flags)
			c.value = int64(s.place.fd)
		}
	}
	if err != nil {
		g.drop(s)
	}
	return err
}

// mute makes every send on a datagram socket fail with EPIPE, for good. Linux does so even when it returns ENOTCONN.
func mute(fd int) error {
	if err := unix.Shutdown(fd, unix.SHUT_WR); !errors.Is(err, unix.ENOTCONN) {
		return os.NewSyscallError("shutdown", err)
	}
	return nil
}

// keep takes over a descriptor that has been reserved.
func (g *gate) keep(fd, family, kind int) *socket {
	s := &socket{fd: fd, inode: inodeOf(fd), family: family, kind: kind, server: -1}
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

// drop closes a copy, unless that has been done.
func (g *gate) drop(s *socket) {
	if s.fd < 0 {
		return
	}
	g.abandon(s)
	g.closeServer(s)
	if s.watched {
		g.noteChanges()
	}
	if s.standIn != nil {
		_ = s.standIn.theirs.Close()
	}
	delete(g.copies, s.inode)
	sock.Close(s.fd)
	s.fd = -1
	g.budget.give(1)
}

// release drops the copy of a socket that needs the gate no more.
func (g *gate) release(s *socket, mode uint32) {
	_ = unix.Fchmod(s.fd, mode)
	g.drop(s)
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

// sweepEarly keeps closed sockets from filling the budget. It also sweeps at once for a socket that the plugin has
// bound and closed: programs do that to find a free port, which they then hand to a server.
func (g *gate) sweepEarly() {
	if int64(len(g.copies)-g.afterSweep) > g.budget.limit/8 {
		g.sweep()
		return
	}
	checks := 0
	for _, s := range g.copies {
		if s.aimed {
			continue
		} else if checks++; checks > maxBoundChecks {
			return
		} else if s.port() != 0 && !s.isInPlace() {
			g.sweep()
			return
		}
	}
}

// freePort is called before a thread binds the address at this place in its memory. The gate's copy of a closed
// socket must not hold that port.
func (g *gate) freePort(tid int, at uint64) {
	port := binary.BigEndian.Uint16(tracee.MemoryOf(tid).Fill(make([]byte, 2), at+2))
	for _, s := range g.copies {
		if port != 0 && s.port() == port && !s.isInPlace() {
			g.sweep()
			return
		}
	}
}

// sweep closes the copies of the sockets that the plugin has closed. No event tells of that.
func (g *gate) sweep() {
	defer func() { g.afterSweep = len(g.copies) }()
	var holders map[inode]place
	for _, s := range g.copies {
		if s.isInPlace() || s.waiting != nil && s.waiting.isWaiting() {
			continue
		}
		if holders == nil {
			var err error
			if holders, err = g.holders(); err != nil {
				return
			}
		}
		if moved, ok := holders[s.inode]; ok {
			s.place = moved
			continue
		}
		if !s.aimed && s.kind == unix.SOCK_STREAM {
			g.ownPorts[s.port()] = true // a helper may be about to listen there
		}
		g.drop(s)
	}
}

// holders returns a place for each socket that the plugin's processes have.
func (g *gate) holders() (map[inode]place, error) {
	holders := map[inode]place{}
	for _, pid := range g.Processes() {
		entries, err := os.ReadDir(tracee.Dir(pid) + "/fd")
		if isShortage(err) {
			return nil, blame(err)
		}
		for _, entry := range entries {
			fd, _ := strconv.Atoi(entry.Name())
			p := place{pid, int32(fd)}
			target, _ := os.Readlink(p.path()) // stat could hang on a file's server
			var found inode
			if _, err := fmt.Sscanf(target, "socket:[%d]", &found); err == nil {
				holders[found] = p
			}
		}
	}
	return holders, nil
}

// borrow takes a copy of a socket that the gate has not made, as it can't in another network namespace. Docker's
// default profile refuses pidfd_getfd, but it refuses such a namespace too.
func (g *gate) borrow(p place) (*socket, error) {
	if err := g.reserve(1); err != nil {
		return nil, err
	}
	fd, err := takeDescriptor(proc.StatusNumber(p.tid, "Tgid"), int(p.fd))
	if err != nil {
		g.budget.give(1)
		return nil, fmt.Errorf("a socket that shim did not make can't be reached (%w)", err)
	}
	family, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_DOMAIN)
	kind, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_TYPE)
	s := g.keep(fd, family, kind)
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
