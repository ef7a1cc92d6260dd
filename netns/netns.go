// Package netns starts a process in new user, mount and network namespaces. It
// needs no root and no program but shim itself.
//
// A Go program can't run its own code between fork and exec, so a helper starts
// in the namespaces, prepares them, gives up its capabilities and executes the
// real program in its place. The program keeps its uid and its pid.
package netns

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/diagnose"
	"github.com/plugin-shim/plugin-shim/internal/environ"
)

// Config says what a process is cut off from.
type Config struct {
	// Offline gives it a loopback of its own and no other network.
	Offline bool
	// Tmpfs points its TMPDIR and PLUGIN_UNIX_SOCKET_DIR at a tmpfs that ends
	// with its last process.
	Tmpfs bool
	// Helper is a program that calls Init first, as shim does. If it is empty,
	// the running program must be one.
	Helper string
}

// Process is a started process, which the caller has to wait for.
type Process struct {
	Pid int
	// TmpDir names the tmpfs, inside and outside alike, while the process lives.
	TmpDir string
}

// The helper is started as: shim helperCommand FD FEATURES PATH ARGV...
// On FD it sends its pid as /proc shows it, and waits for one byte. Then FD
// closes as the program starts, or carries "STEP ERRNO".
//
// A Go host may use a shim of another release, so a changed protocol needs a
// new command beside this one.
const (
	helperCommand = environ.HelperCommand
	stepExec      = "exec"
)

// Start is syscall.ForkExec into the namespaces. If the program itself can't be
// executed, the error is an *os.PathError. The program never starts with less
// isolation than cfg asks for.
func Start(cfg Config, path string, argv []string, attr *syscall.ProcAttr) (Process, error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return Process{}, os.NewSyscallError("socketpair", err)
	}
	control := os.NewFile(uintptr(pair[0]), "helper")
	defer func() { _ = control.Close() }()
	pid, err := startHelper(cfg, pair[1], append([]string{path}, argv...), *attr)
	_ = unix.Close(pair[1])
	if err != nil {
		return Process{}, diagnose.NoNamespaces(diagnose.ReadPolicy(), err)
	}

	procPid, err := direct(control, path)
	if err != nil {
		_ = unix.Kill(pid, unix.SIGKILL)
		_, _ = unix.Wait4(pid, nil, 0, nil)
		return Process{}, err
	}
	p := Process{Pid: pid}
	if cfg.Tmpfs {
		p.TmpDir = tmpDir(procPid)
	}
	return p, nil
}

func startHelper(cfg Config, control int, command []string, attr syscall.ProcAttr) (int, error) {
	var sys syscall.SysProcAttr
	if attr.Sys != nil {
		sys = *attr.Sys
	}
	attr.Sys = &sys
	sys.Cloneflags |= unix.CLONE_NEWUSER
	// The helper has no uid yet when it is executed, so only ambient
	// capabilities survive. Root's must survive too: to regain one at the next
	// execve would clear the parent-death signal.
	sys.AmbientCaps = []uintptr{unix.CAP_NET_ADMIN, unix.CAP_SYS_ADMIN, unix.CAP_SETPCAP}
	limit := capabilityLimit()
	if os.Geteuid() == 0 {
		sys.AmbientCaps = append(sys.AmbientCaps, members(limit)...)
	}
	if cfg.Offline {
		sys.Cloneflags |= unix.CLONE_NEWNET
	}
	if cfg.Tmpfs {
		sys.Cloneflags |= unix.CLONE_NEWNS
	}
	// Take the first number that displaces no descriptor the program inherits.
	attr.Files = attr.Files[:len(attr.Files):len(attr.Files)]
	for inherited(len(attr.Files)) {
		attr.Files = append(attr.Files, uintptr(len(attr.Files)))
	}
	features := fmt.Sprintf("%t %t %d", cfg.Offline, cfg.Tmpfs, limit)
	argv := append([]string{"shim", helperCommand, strconv.Itoa(len(attr.Files)), features}, command...)
	attr.Files = append(attr.Files, uintptr(control))
	pid, err := syscall.ForkExec(cmp.Or(cfg.Helper, "/proc/self/exe"), argv, &attr)
	return pid, os.NewSyscallError("clone", err)
}

func inherited(fd int) bool {
	flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0)
	return err == nil && flags&unix.FD_CLOEXEC == 0
}

// direct sees the helper through to the program's start.
func direct(control *os.File, path string) (procPid string, err error) {
	replies := bufio.NewReader(control)
	procPid, err = replies.ReadString('\n')
	if err != nil {
		return "", errors.New("the namespace helper ended early; is it a shim binary?")
	}
	procPid = strings.TrimSpace(procPid)
	if err := mapIDs(procPid); err != nil {
		return "", diagnose.NoNamespaces(diagnose.ReadPolicy(), err)
	}
	if _, err := control.Write([]byte{0}); err != nil {
		return "", err
	}
	var step string
	var errno syscall.Errno
	switch _, err := fmt.Fscan(replies, &step, &errno); {
	case errors.Is(err, io.EOF):
		return procPid, nil
	case err != nil:
		return "", fmt.Errorf("the namespace helper: %w", err)
	case step == stepExec:
		return "", &os.PathError{Op: "exec", Path: path, Err: errno}
	}
	return "", diagnose.NoNamespaces(diagnose.ReadPolicy(), os.NewSyscallError(step, errno))
}
