package netns

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/diagnose"
	"github.com/plugin-shim/plugin-shim/internal/environ"
)

// mountPoint is the one directory that is empty on every system, so that the
// tmpfs needs nothing writable and hides nothing. The kernel reserves it as a
// mount point, whether or not it has an NFS server.
const mountPoint = "/proc/fs/nfsd"

// tmpDir resolves in both namespaces: a user may look into a child user
// namespace through /proc, though not the reverse.
func tmpDir(procPid string) string { return "/proc/" + procPid + "/root" + mountPoint }

func isHelper() bool { return len(os.Args) >= 6 && os.Args[1] == helperCommand }

// The parent-death signal belongs to the first thread, so that is the one that
// has to call execve. Only an init function is sure to run on it.
func init() {
	if isHelper() {
		runtime.LockOSThread()
	}
}

// Init returns at once, unless Start started this process as its helper. It
// must be called from main.
func Init() {
	if !isHelper() {
		return
	}
	fd, _ := strconv.Atoi(os.Args[2])
	unix.CloseOnExec(fd)
	control := os.NewFile(uintptr(fd), "control")
	step, err := help(control, os.Args[3], os.Args[4], os.Args[5:])
	errno, _ := errors.AsType[syscall.Errno](err)
	_, _ = fmt.Fprintln(control, step, uintptr(errno))
	os.Exit(diagnose.StatusFailed)
}

// help returns only on failure.
func help(control *os.File, features, path string, argv []string) (step string, err error) {
	var offline, tmpfs bool
	var limit uint64
	procPid, _ := os.Readlink("/proc/self")
	_, _ = fmt.Fprintln(control, procPid)
	if _, err := control.Read(make([]byte, 1)); err != nil {
		return "read", err
	}
	if _, err := fmt.Sscan(features, &offline, &tmpfs, &limit); err != nil {
		return "arguments", unix.EINVAL
	}

	env := os.Environ()
	if offline {
		if err := raiseLoopback(); err != nil {
			return "loopback", err
		}
	}
	if tmpfs {
		if err := unix.Mount("plugin-shim", mountPoint, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, "mode=0700"); err != nil {
			return "mount", err
		}
		env = environ.With(env, "TMPDIR="+tmpDir(procPid), environ.SocketDir+"="+tmpDir(procPid))
	}
	if err := dropCapabilities(limit); err != nil {
		return "capset", err
	}
	return stepExec, syscall.Exec(path, argv, env)
}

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
