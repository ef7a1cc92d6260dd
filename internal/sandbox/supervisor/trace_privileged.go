package supervisor

import (
	"cmp"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/sandbox/denial"
	"github.com/plugin-shim/plugin-shim/internal/sys/proc"
)

// This file has the calls that a confined plugin is refused whatever its rule says. Most need one of root's
// capabilities, which it has lost.

// privilege is such a call, with what it needs. The tracer has what the plugin would have without a policy.
type privilege struct {
	numbers    numbers
	name       string // of the call, or of the simplest of its family
	capability uint
	isNeeded   func(*attempt) bool // tells an audit, before the call, whether it needs the capability
}

// privilegedCalls extends calls.
var privilegedCalls = []privilege{
	{numbers{105, 213, 146, 213}, "setuid", unix.CAP_SETUID, namesOtherID(os.Geteuid, 1)},
	{numbers{113, 203, 145, 203}, "setuid", unix.CAP_SETUID, namesOtherID(os.Geteuid, 2)}, // setreuid
	{numbers{117, 208, 147, 208}, "setuid", unix.CAP_SETUID, namesOtherID(os.Geteuid, 3)}, // setresuid
	{numbers{106, 214, 144, 214}, "setgid", unix.CAP_SETGID, namesOtherID(os.Getegid, 1)},
	{numbers{114, 204, 143, 204}, "setgid", unix.CAP_SETGID, namesOtherID(os.Getegid, 2)}, // setregid
	{numbers{119, 210, 149, 210}, "setgid", unix.CAP_SETGID, namesOtherID(os.Getegid, 3)}, // setresgid
	{numbers{116, 206, 159, 206}, "setgroups", unix.CAP_SETGID, always},
	{numbers{161, 61, 51, 61}, "chroot", unix.CAP_SYS_CHROOT, always},
	{numbers{165, 21, 40, 21}, "mount", unix.CAP_SYS_ADMIN, always},
	{numbers{166, 52, 39, 52}, "mount", unix.CAP_SYS_ADMIN, always},    // umount2
	{numbers{428, 428, 428, 428}, "mount", unix.CAP_SYS_ADMIN, always}, // open_tree
	{numbers{430, 430, 430, 430}, "mount", unix.CAP_SYS_ADMIN, always}, // fsopen
	{numbers{272, 310, 97, 337}, "unshare", unix.CAP_SYS_ADMIN, leavesRootsNamespaces},
	{numbers{308, 346, 268, 375}, "setns", unix.CAP_SYS_ADMIN, always},
	{numbers{170, 74, 161, 74}, "sethostname", unix.CAP_SYS_ADMIN, always},
	{numbers{188, 226, 5, 226}, "setxattr", unix.CAP_SYS_ADMIN, namesRootsAttribute},
	{numbers{189, 227, 6, 227}, "setxattr", unix.CAP_SYS_ADMIN, namesRootsAttribute},  // lsetxattr
	{numbers{190, 228, 7, 228}, "setxattr", unix.CAP_SYS_ADMIN, namesRootsAttribute},  // fsetxattr
	{numbers{197, 235, 14, 235}, "setxattr", unix.CAP_SYS_ADMIN, namesRootsAttribute}, // removexattr
	{numbers{198, 236, 15, 236}, "setxattr", unix.CAP_SYS_ADMIN, namesRootsAttribute}, // lremovexattr
	{numbers{199, 237, 16, 237}, "setxattr", unix.CAP_SYS_ADMIN, namesRootsAttribute}, // fremovexattr
	{numbers{160, 75, 164, 75}, "setrlimit", unix.CAP_SYS_RESOURCE, raisesHardLimit},
	{numbers{302, 340, 261, 369}, "setrlimit", unix.CAP_SYS_RESOURCE, raisesHardLimit}, // prlimit64
	{numbers{141, 97, 140, 97}, "setpriority", unix.CAP_SYS_NICE, lowersNice},
}

// makeDevice is what mknod, which is in calls, needs for a device.
var makeDevice = privilege{name: "mknod", capability: unix.CAP_MKNOD, isNeeded: always}

// privilege returns what the call needs, or nil if a rule can allow it.
func (a *attempt) privilege() *privilege {
	if a.action == makesNode && slices.Contains([]uint64{unix.S_IFCHR, unix.S_IFBLK}, a.next(0)&unix.S_IFMT) {
		return &makeDevice
	} else if a.action == isPrivileged {
		return &privilegedCalls[a.row-len(calls)]
	}
	return nil
}

// leftPrivileged is called at the end of such a call.
func (t *fileTracer) leftPrivileged(a *attempt, errno unix.Errno) {
	p := a.privilege()
	isRefusal := errno == unix.EPERM || errno == unix.EACCES && (p.name == "setpriority" || p.name == "mknod")
	worksBare := func() bool {
		return proc.PermittedCapabilities()&(1<<p.capability) != 0 && (p.name != "setrlimit" || !asksForTooManyFiles(a))
	}
	if isRefusal && worksBare() || errno == 0 && a.needsPrivilege {
		t.report(a.tid, denial.Use{Kind: denial.Call, What: p.name, Key: "ignore", Refused: isRefusal})
	}
}

func always(*attempt) bool { return true }

// lowersNice compares with the caller's own nice value, as programs seldom set another's.
func lowersNice(a *attempt) bool {
	priority, err := unix.Getpriority(unix.PRIO_PROCESS, a.tid) // the kernel returns 20 minus the value
	return err == nil && int(int32(a.args[2])) < 20-priority
}

// namesOtherID is for a call whose first arguments are ids. -1 leaves an id as it is.
func namesOtherID(own func() int, arguments int) func(*attempt) bool {
	isOther := func(id uint64) bool { return int32(id) != -1 && int32(id) != int32(own()) }
	return func(a *attempt) bool {
		return os.Geteuid() == 0 && slices.ContainsFunc(a.args[:arguments], isOther)
	}
}

func leavesRootsNamespaces(a *attempt) bool {
	const namespaces = unix.CLONE_NEWNS | unix.CLONE_NEWNET | unix.CLONE_NEWPID | unix.CLONE_NEWUTS | unix.CLONE_NEWIPC
	return a.args[0]&namespaces != 0 && a.args[0]&unix.CLONE_NEWUSER == 0
}

// namesRootsAttribute leaves out SELinux's label, which needs no capability.
func namesRootsAttribute(a *attempt) bool {
	name := proc.MemoryOf(a.tid).Text(a.args[1])
	return strings.HasPrefix(name, "trusted.") || strings.HasPrefix(name, "security.") && name != "security.selinux"
}

// askedLimit reads a call of setrlimit or prlimit64. hard is 0 if the call only reads, or is a 32-bit program's.
func askedLimit(a *attempt) (pid, resource int, hard uint64) {
	pid, args := a.tid, a.args[:]
	if a.number == unix.SYS_PRLIMIT64 {
		pid, args = cmp.Or(int(int32(args[0])), a.tid), args[1:]
	}
	if a.isNative && args[1] != 0 {
		hard = proc.MemoryOf(a.tid).Word(args[1] + proc.WordSize)
	}
	return pid, int(int32(args[0])), hard
}

func raisesHardLimit(a *attempt) bool {
	var now unix.Rlimit
	pid, resource, hard := askedLimit(a)
	return hard > 0 && unix.Prlimit(pid, resource, nil, &now) == nil && hard > now.Max
}

// asksForTooManyFiles reports whether the call is that of `ulimit -n unlimited`, which even root is refused.
func asksForTooManyFiles(a *attempt) bool {
	_, resource, hard := askedLimit(a)
	most, err := strconv.ParseUint(proc.Read("/proc/sys/fs/nr_open"), 10, 64)
	return err == nil && resource == unix.RLIMIT_NOFILE && hard > most
}
