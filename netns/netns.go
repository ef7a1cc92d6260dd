// Package netns puts a process into new user, mount and network namespaces, with a loopback and a tmpfs of its own. It
// needs no root and no other program. The process keeps its uid.
//
// A Go program can't run its own code between fork and exec, so this takes a helper process, and three steps:
//
//  1. The parent calls [Config.Prepare], and starts the helper.
//  2. The parent calls [MapIDs] with what the helper got from [ProcPid].
//  3. The helper calls [Config.Enter], and executes the real program in its own place.
package netns

import (
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/sys/finding"
	"github.com/plugin-shim/plugin-shim/internal/sys/proc"
)

// ErrRefused is matched, with [errors.Is], by an error that says
// that this system does not allow the namespaces. Its text names the remedy.
var ErrRefused = finding.ErrNoNamespaces

// TmpfsMountPoint is the one directory that is empty on every system, so that a
// tmpfs on it needs nothing writable and hides nothing. The kernel reserves it
// as a mount point, whether or not it has an NFS server.
const TmpfsMountPoint = "/proc/fs/nfsd"

// Config says what a process is cut off from. The parent passes it on to the helper after Prepare.
type Config struct {
	// Offline gives it a loopback of its own and no other network.
	Offline bool
	// Tmpfs gives it a tmpfs that ends with its last process. See [TmpfsName].
	Tmpfs bool
	// Capabilities is set by Prepare: the most that the program may have.
	Capabilities uint64
}

// Prepare adds the namespaces to the attributes with which the helper is started.
func (cfg *Config) Prepare(sys *syscall.SysProcAttr) {
	limit := capabilityLimit()
	cfg.Capabilities = uint64(limit)
	sys.Cloneflags |= unix.CLONE_NEWUSER
	if cfg.Offline {
		sys.Cloneflags |= unix.CLONE_NEWNET
	}
	if cfg.Tmpfs {
		sys.Cloneflags |= unix.CLONE_NEWNS
	}
	// The helper has no uid yet when it is executed, so only ambient
	// capabilities survive. Root's must survive too: to regain one at the next
	// execve would clear the parent-death signal.
	sys.AmbientCaps = []uintptr{unix.CAP_NET_ADMIN, unix.CAP_SYS_ADMIN, unix.CAP_SETPCAP}
	if os.Geteuid() == 0 {
		sys.AmbientCaps = append(sys.AmbientCaps, limit.Members()...)
	}
}

// ProcPid returns this process's name in /proc, which is not its pid under another pid namespace's /proc.
func ProcPid() string {
	pid, _ := os.Readlink("/proc/self")
	return pid
}

// Enter raises loopback, mounts the tmpfs, and gives up the capabilities that it needed for those. It has to be called
// on the thread that then executes the program. Its error is an *os.SyscallError, for the parent to give to [Explain].
func (cfg Config) Enter() error {
	if cfg.Offline {
		if err := raiseLoopback(); err != nil {
			return os.NewSyscallError("loopback", err)
		}
	}
	if cfg.Tmpfs {
		err := unix.Mount("plugin-shim", TmpfsMountPoint, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, "mode=0700")
		if err != nil {
			return os.NewSyscallError("mount", err)
		}
	}
	if err := proc.BoundCapabilities(proc.Capabilities(cfg.Capabilities)); err != nil {
		return os.NewSyscallError("capset", err)
	}
	return proc.KeepCapabilities(proc.PermittedCapabilities())
}

// TmpfsName names a process's tmpfs while that process lives. It resolves in both namespaces: a user may look into a
// child user namespace through /proc, though not the reverse.
func TmpfsName(procPid string) string { return "/proc/" + procPid + "/root" + TmpfsMountPoint }

// Explain turns the error with which the kernel refused a step into one that matches ErrRefused.
func Explain(err error) error { return proc.NoNamespaces(proc.ReadRestrictions(), err) }

func raiseLoopback() error {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(fd) }()
	req, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	req.SetUint16(unix.IFF_UP | unix.IFF_LOOPBACK | unix.IFF_RUNNING)
	return unix.IoctlIfreq(fd, unix.SIOCSIFFLAGS, req)
}
