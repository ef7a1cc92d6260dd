package confine

import (
	"os"

	"golang.org/x/sys/unix"
)

// Capabilities is a set of them, one bit each.
type Capabilities uint64

// forFiles is all that a confined root keeps. It lets root use the files of other
// owners that its rule gives it. With more, it could read the host's
// environment in /proc in spite of Landlock.
const forFiles Capabilities = 1 << unix.CAP_DAC_OVERRIDE

var header = unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}

// Permitted returns the calling thread's permitted set.
func Permitted() Capabilities {
	var sets [2]unix.CapUserData
	_ = unix.Capget(&header, &sets[0])
	return Capabilities(sets[1].Permitted)<<32 | Capabilities(sets[0].Permitted)
}

// Bounding returns the calling thread's bounding set.
func Bounding() (set Capabilities) {
	for c := range uintptr(64) {
		if in, _ := unix.PrctlRetInt(unix.PR_CAPBSET_READ, c, 0, 0, 0); in == 1 {
			set |= 1 << c
		}
	}
	return set
}

// Members lists the set.
func (set Capabilities) Members() (members []uintptr) {
	for c := range uintptr(64) {
		if set&(1<<c) != 0 {
			members = append(members, c)
		}
	}
	return members
}

// Bound shrinks the bounding set, which is what execve grants root. It needs
// CAP_SETPCAP, as a new user namespace gives.
func Bound(limit Capabilities) error {
	for _, c := range (Bounding() &^ limit).Members() {
		if err := unix.Prctl(unix.PR_CAPBSET_DROP, c, 0, 0, 0); err != nil {
			return err
		}
	}
	return nil
}

// Keep gives up all capabilities but these, and passes none on as inheritable or
// ambient. Once no_new_privs is set, execve gives none back, even to root.
func Keep(keep Capabilities) error {
	keep &= Permitted()
	low, high := uint32(keep), uint32(keep>>32)
	sets := [2]unix.CapUserData{{Permitted: low, Effective: low}, {Permitted: high, Effective: high}}
	return os.NewSyscallError("capset", unix.Capset(&header, &sets[0]))
}
