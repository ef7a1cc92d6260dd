package proc

import (
	"errors"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/sys/finding"
)

// This file finds out why this system forbids namespaces or ptrace, and says so with a remedy.

// Restrictions is the evidence of what this system forbids.
type Restrictions struct {
	NoProc, Seccomp, Traced bool
	AppArmor                string // the profile that confines this process
	// The sysctls of these names; "" where the kernel has none.
	MaxUserNamespaces, MaxNetNamespaces, UnprivilegedUsernsClone, AppArmorRestrictUserns, PtraceScope string
}

// ReadRestrictions gathers the evidence of what this process may not do.
func ReadRestrictions() Restrictions {
	status := Read("/proc/thread-self/status")
	profile, _, _ := strings.Cut(Read("/proc/self/attr/current"), " ")
	return Restrictions{
		NoProc:                  status == "",
		Seccomp:                 WordAfter(status, "\nSeccomp:") == "2",
		Traced:                  status != "" && WordAfter(status, "\nTracerPid:") != "0",
		AppArmor:                profile,
		MaxUserNamespaces:       Read("/proc/sys/user/max_user_namespaces"),
		MaxNetNamespaces:        Read("/proc/sys/user/max_net_namespaces"),
		UnprivilegedUsernsClone: Read("/proc/sys/kernel/unprivileged_userns_clone"),
		AppArmorRestrictUserns:  Read("/proc/sys/kernel/apparmor_restrict_unprivileged_userns"),
		PtraceScope:             Read("/proc/sys/kernel/yama/ptrace_scope"),
	}
}

// NoNamespaces explains why namespaces could not be made or set up.
func NoNamespaces(s Restrictions, err error) *finding.Finding {
	found := &finding.Finding{Kind: finding.ErrNoNamespaces, Cause: "user namespaces are refused (" + err.Error() + ")"}
	var call *os.SyscallError
	mounting := errors.As(err, &call) && call.Syscall == "mount"
	switch full := errors.Is(err, unix.ENOSPC); {
	case s.NoProc:
		found.Cause, found.Remedy = "isolation needs /proc, which is not mounted", "mount it (bubblewrap: --proc /proc)"
	case mounting && errors.Is(err, unix.ENOENT):
		found.Cause = "--tmpfs mounts on /proc/fs/nfsd, which this /proc does not show"
		found.Remedy = "use a whole /proc (systemd: ProcSubset=all), or do without --tmpfs"
	case full && s.MaxNetNamespaces == "0":
		found.Remedy = "raise the sysctl user.max_net_namespaces, which is 0"
	case full && s.MaxUserNamespaces == "0":
		found.Remedy = "raise the sysctl user.max_user_namespaces, which is 0"
	case full:
		found.Remedy = "a namespace limit is used up: raise the sysctl user.max_user_namespaces, or drop bubblewrap's " +
			"--disable-userns"
	case s.UnprivilegedUsernsClone == "0":
		found.Remedy = "set the sysctl kernel.unprivileged_userns_clone=1"
	case s.AppArmor == "docker-default":
		found.Remedy = "Docker's default AppArmor profile denies the mount that --tmpfs needs: do without --tmpfs, " +
			"or use an AppArmor profile that allows mount and a seccomp profile that allows it and CLONE_NEWUSER"
	case s.AppArmorRestrictUserns == "1":
		found.Remedy = "AppArmor restricts them: give shim a profile with a userns rule, or set the sysctl " +
			"kernel.apparmor_restrict_unprivileged_userns=0"
	case s.Seccomp:
		found.Remedy = "a seccomp filter is active: let the container's seccomp profile allow clone with " +
			"CLONE_NEWUSER, and mount"
	default:
		found.Remedy = "they can't be made inside a chroot, by root without CAP_SETFCAP, or against an AppArmor or " +
			"SELinux rule: check those"
	}
	return found
}

// NoPtrace explains why a process could not be traced.
func NoPtrace(s Restrictions, err error) *finding.Finding {
	found := &finding.Finding{Cause: "ptrace is refused (" + err.Error() + ")"}
	switch {
	case s.Traced:
		found.Remedy = "a debugger or strace already traces this process: run without it"
	case s.PtraceScope == "3":
		found.Remedy = "the sysctl kernel.yama.ptrace_scope is 3, which can't be lowered until a restart: set it to 1 in " +
			"/etc/sysctl.d and reboot"
	case s.PtraceScope == "2":
		found.Remedy = "set the sysctl kernel.yama.ptrace_scope=1; it is 2"
	case s.Seccomp:
		found.Remedy = "a seccomp filter is active: let the container's seccomp profile allow ptrace"
	default:
		found.Remedy = "check for an AppArmor or SELinux rule against it, or an emulator such as qemu-user"
	}
	return found
}

// CantWait explains why a tracer can't wait for its tracees.
func CantWait(err error) *finding.Finding {
	return &finding.Finding{
		Cause:  "tracing failed (waitid: " + err.Error() + ")",
		Remedy: "it needs Linux 4.7 or later, and a seccomp profile that allows waitid",
	}
}
