package supervisor

import (
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/sys/proc"
)

// This file has the calls that a confined plugin is refused whatever its rule says. Most need one of root's
// capabilities, which it has lost.

// privilege is what such a call needs. The tracer has what the plugin would have without a policy.
type privilege struct {
	name       string // of the call, or of the simplest of its family
	capability uint
	// wasNeeded tells an audit whether a call that has succeeded would be refused. If it is nil, an audit can't tell.
	wasNeeded func(*thread) bool
}

var (
	setUID    = &privilege{"setuid", unix.CAP_SETUID, hasOtherIDs}
	setGID    = &privilege{"setgid", unix.CAP_SETGID, hasOtherIDs}
	setGroups = &privilege{"setgroups", unix.CAP_SETGID, always}
	chroot    = &privilege{"chroot", unix.CAP_SYS_CHROOT, always}
	mount     = &privilege{"mount", unix.CAP_SYS_ADMIN, always}
	unshare   = &privilege{"unshare", unix.CAP_SYS_ADMIN, leavesRootsNamespaces}
	setNS     = &privilege{"setns", unix.CAP_SYS_ADMIN, always}
	setName   = &privilege{"sethostname", unix.CAP_SYS_ADMIN, always}
	setXattr  = &privilege{"setxattr", unix.CAP_SYS_ADMIN, nil}
	setLimit  = &privilege{"setrlimit", unix.CAP_SYS_RESOURCE, nil}
	priority  = &privilege{"setpriority", unix.CAP_SYS_NICE, isUrgent}
	makeNode  = &privilege{"mknod", unix.CAP_MKNOD, always}
	kill      = &privilege{name: "kill"}
	signalFD  = &privilege{name: "kill"} // which is given a process's descriptor
)

// privilegedCalls extends calls.
var privilegedCalls = []struct {
	numbers [4]uint32
	needs   *privilege
}{
	{[4]uint32{105, 213, 146, 213}, setUID},
	{[4]uint32{113, 203, 145, 203}, setUID}, // setreuid
	{[4]uint32{117, 208, 147, 208}, setUID}, // setresuid
	{[4]uint32{106, 214, 144, 214}, setGID},
	{[4]uint32{114, 204, 143, 204}, setGID}, // setregid
	{[4]uint32{119, 210, 149, 210}, setGID}, // setresgid
	{[4]uint32{116, 206, 159, 206}, setGroups},
	{[4]uint32{161, 61, 51, 61}, chroot},
	{[4]uint32{165, 21, 40, 21}, mount},
	{[4]uint32{166, 52, 39, 52}, mount},    // umount2
	{[4]uint32{428, 428, 428, 428}, mount}, // open_tree
	{[4]uint32{430, 430, 430, 430}, mount}, // fsopen
	{[4]uint32{272, 310, 97, 337}, unshare},
	{[4]uint32{308, 346, 268, 375}, setNS},
	{[4]uint32{170, 74, 161, 74}, setName},
	{[4]uint32{188, 226, 5, 226}, setXattr},
	{[4]uint32{189, 227, 6, 227}, setXattr}, // lsetxattr
	{[4]uint32{190, 228, 7, 228}, setXattr}, // fsetxattr
	{[4]uint32{160, 75, 164, 75}, setLimit},
	{[4]uint32{302, 340, 261, 369}, setLimit}, // prlimit64
	{[4]uint32{141, 97, 140, 97}, priority},
	{[4]uint32{62, 37, 129, 37}, kill},
	{[4]uint32{129, 178, 138, 178}, kill},     // rt_sigqueueinfo
	{[4]uint32{424, 424, 424, 424}, signalFD}, // pidfd_send_signal
}

// privilege returns what the call needs, or nil if a rule can allow it.
func (a *attempt) privilege() *privilege {
	if a.action == makesNode && slices.Contains([]uint64{unix.S_IFCHR, unix.S_IFBLK}, a.next(0)&unix.S_IFMT) {
		return makeNode
	} else if a.action == isPrivileged {
		return privilegedCalls[a.row-len(calls)].needs
	}
	return nil
}

// isHeldBare reports whether a call that was not permitted would have been without a policy.
func (p *privilege) isHeldBare(th *thread) bool {
	switch target := int(int32(th.attempt.args[0])); p {
	case kill:
		return unix.Kill(target, 0) == nil
	case signalFD:
		info, _ := th.read("fdinfo/" + strconv.Itoa(target))
		pid, _ := strconv.Atoi(proc.WordAfter(info, "\nPid:"))
		return unix.Kill(pid, 0) == nil
	}
	return proc.PermittedCapabilities()&(1<<p.capability) != 0 && (p != setLimit || !asksForTooManyFiles(th))
}

// asksForTooManyFiles reports whether the call is that of `ulimit -n unlimited`, which even root is refused.
func asksForTooManyFiles(th *thread) bool {
	args := th.attempt.args[:]
	if th.attempt.number == unix.SYS_PRLIMIT64 {
		args = args[1:]
	}
	most, err := strconv.ParseUint(proc.Read("/proc/sys/fs/nr_open"), 10, 64)
	return err == nil && args[0] == unix.RLIMIT_NOFILE && proc.MemoryOf(th.id).Word(args[1]+proc.WordSize) > most
}

func always(*thread) bool { return true }

func isUrgent(th *thread) bool { return int32(th.attempt.args[2]) < 0 }

func hasOtherIDs(th *thread) bool {
	ids := func(status string) string {
		_, rest, _ := strings.Cut(status, "\nUid:")
		uidsAndGids, _, _ := strings.Cut(rest, "\nFDSize:")
		return uidsAndGids
	}
	status, err := th.read("status")
	return err == nil && os.Geteuid() == 0 && ids(status) != ids(proc.Read("/proc/self/status"))
}

func leavesRootsNamespaces(th *thread) bool {
	const namespaces = unix.CLONE_NEWNS | unix.CLONE_NEWNET | unix.CLONE_NEWPID | unix.CLONE_NEWUTS | unix.CLONE_NEWIPC
	return th.attempt.args[0]&namespaces != 0 && th.attempt.args[0]&unix.CLONE_NEWUSER == 0
}
