package proc

import (
	"os"

	"golang.org/x/sys/unix"
)

// This file reads and gives up the calling thread's capabilities.

// Capabilities is a set of capabilities, one bit each.
type Capabilities uint64

var header = unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}

// PermittedCapabilities returns the calling thread's permitted set.
func PermittedCapabilities() Capabilities {
	var sets [2]unix.CapUserData
	_ = unix.Capget(&header, &sets[0])
	return Capabilities(sets[1].Permitted)<<32 | Capabilities(sets[0].Permitted)
}

// BoundingCapabilities returns the calling thread's bounding set.
func BoundingCapabilities() (set Capabilities) {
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

// BoundCapabilities shrinks the bounding set, which is what execve grants root. It needs
// CAP_SETPCAP, as a new user namespace gives.
func BoundCapabilities(limit Capabilities) error {
	for _, c := range (BoundingCapabilities() &^ limit).Members() {
		if err := unix.Prctl(unix.PR_CAPBSET_DROP, c, 0, 0, 0); err != nil {
			return err
		}
	}
	return nil
}

// KeepCapabilities gives up all capabilities but these, and passes none on as inheritable or
// ambient. Once no_new_privs is set, execve gives none back, even to root.
func KeepCapabilities(keep Capabilities) error {
	keep &= PermittedCapabilities()
	low, high := uint32(keep), uint32(keep>>32)
	sets := [2]unix.CapUserData{{Permitted: low, Effective: low}, {Permitted: high, Effective: high}}
	return os.NewSyscallError("capset", unix.Capset(&header, &sets[0]))
}
