package confine

import (
	"os"

	ll "github.com/landlock-lsm/go-landlock/landlock/syscall"
	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/sys/proc"
	"github.com/plugin-shim/plugin-shim/internal/sys/sock"
)

// Limits are what a program is kept from.
type Limits struct {
	UnixOnly bool     // seccomp refuses every other socket
	Access   []Access // it may use only what all of them allow
	// SignalsScoped says that its parent is under SignalScope. Otherwise it can
	// signal only its own descendants.
	SignalsScoped bool
	// GateFollows leaves it to InstallGate, or else to RefuseKeyrings, to close the kernel's keyrings.
	GateFollows bool
}

// Apply puts the limits on the calling thread, which is about to execute a program
// that is given this many descriptors.
func (l Limits) Apply(files int) error {
	confined := len(l.Access) > 0
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return os.NewSyscallError("prctl", err)
	}
	for _, access := range l.Access {
		ruleset, err := newRuleset(access, l.SignalsScoped)
		if err != nil {
			return err
		}
		if err := ll.LandlockRestrictSelf(ruleset, 0); err != nil {
			return os.NewSyscallError("landlock_restrict_self", err)
		}
	}
	if err := refuseCalls(confined && !l.GateFollows, l.UnixOnly); err != nil || !confined {
		return err
	}
	if err := sock.CloseOnExecFrom(files); err != nil { // Landlock does not limit what is open already
		return err
	}
	return proc.KeepCapabilities(forFiles | 1<<unix.CAP_NET_BIND_SERVICE)
}

// forFiles is all that a confined root keeps, besides the ports below 1024. It lets root use the files of other
// owners that its rule gives it, and set their modes and owners. With more, it could read the host's
// environment in /proc in spite of Landlock.
const forFiles proc.Capabilities = 1<<unix.CAP_DAC_OVERRIDE | 1<<unix.CAP_FOWNER | 1<<unix.CAP_FSETID |
	1<<unix.CAP_CHOWN
