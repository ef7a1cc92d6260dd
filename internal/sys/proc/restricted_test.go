package proc

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// These settings belong to kernels other than the one that runs the tests.
func TestEachRefusalHasItsRemedy(t *testing.T) {
	require.ErrorContains(t, NoNamespaces(Restrictions{AppArmorRestrictUserns: "1", Seccomp: true}, unix.EACCES),
		"kernel.apparmor_restrict_unprivileged_userns=0")
	require.ErrorContains(t, NoNamespaces(Restrictions{UnprivilegedUsernsClone: "0"}, unix.EPERM),
		"kernel.unprivileged_userns_clone=1")
	require.ErrorContains(t, NoNamespaces(Restrictions{MaxNetNamespaces: "0"}, unix.ENOSPC), "user.max_net_namespaces")
	require.ErrorContains(t, NoPtrace(Restrictions{PtraceScope: "2"}, unix.EPERM), "kernel.yama.ptrace_scope=1")
	require.ErrorContains(t, NoPtrace(Restrictions{PtraceScope: "3"}, unix.EPERM), "reboot")
	require.ErrorContains(t, NoNamespaces(Restrictions{AppArmor: "docker-default", Seccomp: true},
		os.NewSyscallError("mount", unix.EACCES)), "AppArmor profile denies the mount")
}
