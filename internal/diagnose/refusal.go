package diagnose

import (
	"errors"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// Policy is the evidence of what this system forbids.
type Policy struct {
	NoProc, Seccomp, Traced bool
	// The sysctls of these names; "" where the kernel has none.
	MaxUserNamespaces, MaxNetNamespaces, UnprivilegedUsernsClone, AppArmorRestrictUserns, PtraceScope string
}

// ReadPolicy gathers the evidence for this process.
func ReadPolicy() Policy {
	sysctl := func(name string) string {
		value, _ := os.ReadFile("/proc/sys/" + name)
		return strings.TrimSpace(string(value))
	}
	status, err := os.ReadFile("/proc/thread-self/status")
	return Policy{
		NoProc:                  err != nil,
		Seccomp:                 strings.Contains(string(status), "\nSeccomp:\t2"),
		Traced:                  err == nil && !strings.Contains(string(status), "\nTracerPid:\t0\n"),
		MaxUserNamespaces:       sysctl("user/max_user_namespaces"),
		MaxNetNamespaces:        sysctl("user/max_net_namespaces"),
		UnprivilegedUsernsClone: sysctl("kernel/unprivileged_userns_clone"),
		AppArmorRestrictUserns:  sysctl("kernel/apparmor_restrict_unprivileged_userns"),
		PtraceScope:             sysctl("kernel/yama/ptrace_scope"),
	}
}

// NoNamespaces explains why namespaces could not be made or set up.
func NoNamespaces(p Policy, err error) *Finding {
	found := &Finding{Cause: "user namespaces are refused (" + err.Error() + ")"}
	switch full := errors.Is(err, unix.ENOSPC); {
	case p.NoProc:
		found.Cause, found.Remedy = "isolation needs /proc, which is not mounted", "mount it (bubblewrap: --proc /proc)"
	case full && p.MaxNetNamespaces == "0":
		found.Remedy = "raise the sysctl user.max_net_namespaces, which is 0"
	case full && p.MaxUserNamespaces == "0":
		found.Remedy = "raise the sysctl user.max_user_namespaces, which is 0"
	case full:
		found.Remedy = "a namespace limit is used up: raise the sysctl user.max_user_namespaces, or drop bubblewrap's --disable-userns"
	case p.UnprivilegedUsernsClone == "0":
		found.Remedy = "set the sysctl kernel.unprivileged_userns_clone=1"
	case p.AppArmorRestrictUserns == "1":
		found.Remedy = "AppArmor restricts them: give shim a profile with a userns rule, or set the sysctl kernel.apparmor_restrict_unprivileged_userns=0"
	case p.Seccomp:
		found.Remedy = "a seccomp filter is active: let the container's seccomp profile allow clone with CLONE_NEWUSER, and mount"
	default:
		found.Remedy = "they can't be made inside a chroot, by root without CAP_SETFCAP, or against an AppArmor or SELinux rule: check those"
	}
	return found
}

// NoPtrace explains why a process could not be traced.
func NoPtrace(p Policy, err error) *Finding {
	found := &Finding{Cause: "ptrace is refused (" + err.Error() + ")"}
	switch {
	case p.Traced:
		found.Remedy = "a debugger or strace already traces this process: run without it"
	case p.PtraceScope == "2" || p.PtraceScope == "3":
		found.Remedy = "set the sysctl kernel.yama.ptrace_scope=1; it is " + p.PtraceScope
	case p.Seccomp:
		found.Remedy = "a seccomp filter is active: let the container's seccomp profile allow ptrace"
	default:
		found.Remedy = "check for an AppArmor or SELinux rule against it, or an emulator such as qemu-user"
	}
	return found
}
