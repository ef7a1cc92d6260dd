package confine

import (
	"os"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Limits are what a program is kept from.
type Limits struct {
	UnixOnly bool     // seccomp refuses every other socket
	Access   []Access // it may use only what all of them allow
	// SignalsScoped says that its parent is under SignalScope. Otherwise it can
	// signal only its own descendants.
	SignalsScoped bool
}

// Limited reports whether there is any limit.
func (l Limits) Limited() bool { return l.UnixOnly || len(l.Access) > 0 }

// Steps are the system calls that put Limits on a thread. They are worked out
// beforehand, so that a fork in which Go's runtime does not work can make them.
type Steps struct {
	Calls [][5]uintptr // each a number and its arguments

	names    []string
	rulesets []int
	pinner   runtime.Pinner
}

// Prepare returns the steps for a program that is given this many descriptors.
// They are valid until Close.
func (l Limits) Prepare(files int) (*Steps, error) {
	s, confined := &Steps{}, len(l.Access) > 0
	filter, err := callFilter(confined, l.UnixOnly)
	if err != nil {
		return nil, err
	}
	s.add("prctl", unix.SYS_PRCTL, unix.PR_SET_NO_NEW_PRIVS, 1)
	for _, access := range l.Access {
		ruleset, err := newRuleset(access, l.SignalsScoped)
		if err != nil {
			s.Close()
			return nil, err
		}
		s.rulesets = append(s.rulesets, ruleset)
		s.add("landlock_restrict_self", unix.SYS_LANDLOCK_RESTRICT_SELF, uintptr(ruleset))
	}
	// Without the flag, kernels before 5.16 slow the program down against Spectre.
	s.pinner.Pin(&filter[0])
	program := &unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	s.add("seccomp", unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_SPEC_ALLOW, address(s, program))
	if confined {
		// Landlock does not limit what is open already.
		s.add("close_range", unix.SYS_CLOSE_RANGE, uintptr(files), 1<<31-1, unix.CLOSE_RANGE_CLOEXEC)
		s.add("capset", unix.SYS_CAPSET, address(s, &header), address(s, only(forFiles)))
	}
	return s, nil
}

func (s *Steps) add(name string, words ...uintptr) {
	var call [5]uintptr
	copy(call[:], words)
	s.Calls, s.names = append(s.Calls, call), append(s.names, name)
}

func address[T unix.SockFprog | unix.CapUserHeader | [2]unix.CapUserData](s *Steps, value *T) uintptr {
	s.pinner.Pin(value)
	return uintptr(unsafe.Pointer(value))
}

// Run makes the calls on this thread.
func (s *Steps) Run() error {
	for i, c := range s.Calls {
		if _, _, errno := unix.Syscall6(c[0], c[1], c[2], c[3], c[4], 0, 0); errno != 0 {
			return os.NewSyscallError(s.names[i], errno)
		}
	}
	return nil
}

// Close releases what the calls refer to.
func (s *Steps) Close() {
	s.pinner.Unpin()
	for _, ruleset := range s.rulesets {
		_ = unix.Close(ruleset)
	}
}
