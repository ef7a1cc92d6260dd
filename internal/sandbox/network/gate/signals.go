package gate

import (
	"fmt"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// Signals is what a gate shares with the plugin's tracer. A signal interrupts any call that waits for the gate, even
// one that never waits without it. The tracer sees each signal first, and asks here whether the call is to run again.
// The zero value is ready for use.
type Signals struct {
	mu      sync.Mutex
	serving bool
	threads map[int]threadState
}

type threadState int

const (
	running   threadState = iota
	blocked               // its connect has begun and waits for the server, so a signal ends it
	restarted             // its next connect repeats one that the gate may have made already
)

// Restarts reports whether an interrupted call is to run again.
func (s *Signals) Restarts(tid, number int, args [6]uint64) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.serving {
		return false
	}
	switch number {
	case unix.SYS_SOCKET, unix.SYS_LISTEN, unix.SYS_GETSOCKNAME:
		return true
	case unix.SYS_SENDTO:
		return args[4] != 0 // with an address, so it sends a datagram
	case unix.SYS_RECVFROM, unix.SYS_RECVMSG:
		flags, _ := descriptorFlags(tid, int32(args[0]))
		return flags&unix.O_NONBLOCK != 0 || number == unix.SYS_RECVFROM && args[3]&unix.MSG_DONTWAIT != 0
	case unix.SYS_CONNECT:
		if s.threads[tid] == blocked {
			delete(s.threads, tid)
			return false
		}
		s.threads[tid] = restarted
		return true
	}
	return false
}

// descriptorFlags returns the flags of a thread's descriptor, with O_CLOEXEC.
func descriptorFlags(tid int, fd int32) (flags int, err error) {
	info, err := os.ReadFile(fmt.Sprintf("/proc/%d/fdinfo/%d", tid, fd))
	if err == nil {
		_, err = fmt.Sscanf(string(info), "pos: %d\nflags: %o", new(int64), &flags)
	}
	return flags, err
}
