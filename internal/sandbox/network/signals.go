package network

import (
	"fmt"
	"os"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/sys/proc"
)

// Signals is what a gate shares with the plugin's tracer. A signal interrupts any call that waits for the gate, even
// one that never waits without it. The tracer sees each signal first, and asks here whether the call is to run again.
// The zero value is ready for use.
type Signals struct {
	mu sync.Mutex
	// blocked has the threads whose connect has begun and waits for the server, so that a signal ends it.
	blocked map[int]bool
	// interrupted has the threads whose next connect may repeat one that the gate has made already.
	interrupted map[int]bool
	gate        atomic.Pointer[gate] // nil until it serves
}

func (s *Signals) start(g *gate) {
	s.blocked, s.interrupted = map[int]bool{}, map[int]bool{}
	s.gate.Store(g)
}

// Binds is called by the tracer before a thread binds an address. The gate can't take that call itself, or the tracer
// would miss a socket file that is refused.
func (s *Signals) Binds(tid int, address uint64) {
	if g := s.gate.Load(); g != nil {
		g.turn.Lock()
		defer g.turn.Unlock()
		g.freePort(portAt(tid, address))
	}
}

func (s *Signals) setBlocked(c *call, blocked bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if blocked {
		s.blocked[int(c.tid)] = true
	} else {
		delete(s.blocked, int(c.tid))
	}
}

// answer gives a repeated connect the result that the first one would have had.
func (s *Signals) answer(c *call, errno unix.Errno) {
	if c.number != unix.SYS_CONNECT {
		_ = c.answer(errno)
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	tid := int(c.tid)
	if s.interrupted[tid] && errno == unix.EISCONN {
		errno = 0
	} else if s.interrupted[tid] && errno == unix.EALREADY {
		errno = unix.EINPROGRESS
	}
	if err := c.answer(errno); err == nil {
		delete(s.blocked, tid)
		delete(s.interrupted, tid)
	}
}

// Restarts reports whether an interrupted call is to run again.
func (s *Signals) Restarts(tid, number int, args [6]uint64) bool {
	g := s.gate.Load()
	if g == nil {
		return false
	}
	switch number {
	case unix.SYS_SOCKET, unix.SYS_LISTEN, unix.SYS_GETSOCKNAME, unix.SYS_KEYCTL, unix.SYS_ADD_KEY, unix.SYS_REQUEST_KEY:
		return true
	case unix.SYS_SOCKETPAIR, unix.SYS_BIND, unix.SYS_SETSOCKOPT, unix.SYS_GETPEERNAME:
		return true
	case unix.SYS_SENDMSG, unix.SYS_SENDMMSG: // a message starts with its address
		return !mayBlock(tid, number, args) || proc.MemoryOf(tid).Word(args[1]) != 0
	case unix.SYS_SENDTO:
		return args[4] != 0 // with an address, so it sends a datagram
	case unix.SYS_RECVFROM, unix.SYS_RECVMSG:
		return !mayBlock(tid, number, args)
	case unix.SYS_CONNECT:
		s.mu.Lock()
		defer s.mu.Unlock()
		wasBlocked := s.blocked[tid]
		delete(s.blocked, tid)
		s.interrupted[tid] = true
		return !wasBlocked && !g.Mode.FilesOnly
	}
	return false
}

// mayBlock is for a call that sends or receives.
func mayBlock(tid, number int, args [6]uint64) bool {
	flags, _ := descriptorFlags(tid, int32(args[0]))
	return flags&unix.O_NONBLOCK == 0 && messageFlags(number, args)&unix.MSG_DONTWAIT == 0
}

// descriptorFlags returns the flags of a thread's descriptor, with O_CLOEXEC.
func descriptorFlags(tid int, fd int32) (flags int, err error) {
	info, err := os.ReadFile(fmt.Sprintf("/proc/%d/fdinfo/%d", tid, fd))
	if err == nil {
		_, err = fmt.Sscanf(string(info), "pos: %d\nflags: %o", new(int64), &flags)
	}
	return flags, err
}
