// Package netns starts a process in new user, mount and network namespaces. It
// needs no root, and no program but shim itself. The process keeps its uid.
//
// A Go program can't run its own code between fork and exec. So [Start] starts a
// helper, which prepares everything, gives up its capabilities and executes the
// real program in its place. The helper is the shim binary or your own program; in
// the second case, call [Init] first in main.
package netns

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/launch/shortdir"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/confine"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/supervisor"
	"github.com/plugin-shim/plugin-shim/internal/sys/executable"
	"github.com/plugin-shim/plugin-shim/internal/sys/finding"
	"github.com/plugin-shim/plugin-shim/internal/sys/limits"
	"github.com/plugin-shim/plugin-shim/internal/sys/sock"
	"github.com/plugin-shim/plugin-shim/internal/sys/wire"
)

// ErrRefused is matched, with [errors.Is], by an error from [Start] that says
// that this system does not allow the namespaces. Its text names the remedy.
var ErrRefused = finding.ErrNoNamespaces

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
	// Limits and Supervisor are how package launcher confines and watches a plugin.
	// Other callers leave them nil.
	Limits     *confine.Limits
	Supervisor *supervisor.Attachment
}

// needsNamespaces is false for a process that is only to be confined.
func (cfg Config) needsNamespaces() bool { return cfg.Offline || cfg.Tmpfs || cfg.Limits == nil }

// Process is a started process, which the caller has to wait for.
type Process struct {
	Pid int
	// TmpDir names the tmpfs, inside and outside alike, while the process lives.
	TmpDir string
}

// Start is syscall.ForkExec into the namespaces. If the program itself can't be
// executed, the error is an *os.PathError. The program never starts with less
// isolation than cfg asks for.
func Start(cfg Config, path string, argv []string, attr *syscall.ProcAttr) (Process, error) {
	p, err := StartWith(syscall.ForkExec, cfg, path, argv, attr)
	if err != nil && p.Pid != 0 {
		_ = unix.Kill(p.Pid, unix.SIGKILL)
		_, _ = unix.Wait4(p.Pid, nil, 0, nil)
		p.Pid = 0
	}
	return p, err
}

// StartWith is Start with a ForkExec of the caller's own. After an error, the caller
// has to kill and wait for the process, unless its Pid is 0.
func StartWith(forkExec func(string, []string, *syscall.ProcAttr) (int, error), cfg Config, path string, argv []string, attr *syscall.ProcAttr) (Process, error) {
	ours, theirs, err := sock.Pair(0)
	if err != nil {
		return Process{}, err
	}
	control := os.NewFile(uintptr(ours), "helper")
	defer func() { _ = control.Close() }()
	helper := cmp.Or(cfg.Helper, "/proc/self/exe")
	helperArgv, helperAttr := helperCommand(&cfg, theirs, *attr)
	pid, err := forkExec(helper, slices.Concat(helperArgv, []string{path}, argv), helperAttr)
	_ = unix.Close(theirs)
	if err != nil {
		return Process{}, executable.NoHelper(helper, attr.Dir, cfg.needsNamespaces(), err)
	}
	p := Process{Pid: pid}
	procPid, err := driveHelper(cfg, control, path, attr)
	if err == nil && cfg.Tmpfs {
		p.TmpDir = tmpfsName(procPid)
	}
	return p, err
}

// tmpfsName resolves in both namespaces: a user may look into a child user
// namespace through /proc, though not the reverse.
func tmpfsName(procPid string) string { return "/proc/" + procPid + "/root" + shortdir.TmpfsMountPoint }

// helperCommand also changes cfg to the helper's own numbers for descriptors.
func helperCommand(cfg *Config, control int, attr syscall.ProcAttr) ([]string, *syscall.ProcAttr) {
	sys := *cmp.Or(attr.Sys, &syscall.SysProcAttr{})
	attr.Sys = &sys
	command, limit := namespaceCommand, confine.Capabilities(0)
	if cfg.Limits != nil {
		command, attr.Env = confineCommand, []string{"GOMAXPROCS=1"}
	}
	if cfg.needsNamespaces() {
		sys.Cloneflags |= unix.CLONE_NEWUSER
		// The helper has no uid yet when it is executed, so only ambient
		// capabilities survive. Root's must survive too: to regain one at the next
		// execve would clear the parent-death signal.
		sys.AmbientCaps, limit = []uintptr{unix.CAP_NET_ADMIN, unix.CAP_SYS_ADMIN, unix.CAP_SETPCAP}, capabilityLimit()
		if os.Geteuid() == 0 {
			sys.AmbientCaps = append(sys.AmbientCaps, limit.Members()...)
		}
	}
	if cfg.Offline {
		sys.Cloneflags |= unix.CLONE_NEWNET
	}
	if cfg.Tmpfs {
		sys.Cloneflags |= unix.CLONE_NEWNS
	}
	attr.Files = slices.Clone(attr.Files)
	// pass gives fd to the helper, under the first number that no inherited descriptor has.
	pass := func(fd int) int {
		for inherited(len(attr.Files)) {
			attr.Files = append(attr.Files, uintptr(len(attr.Files)))
		}
		attr.Files = append(attr.Files, uintptr(fd))
		return len(attr.Files) - 1
	}
	if cfg.Supervisor != nil {
		cfg.Supervisor = new(*cfg.Supervisor)
		cfg.Supervisor.FD = pass(cfg.Supervisor.FD)
	}
	return []string{"shim", command, strconv.Itoa(pass(control)), fmt.Sprintf("%t %t %d", cfg.Offline, cfg.Tmpfs, limit)}, &attr
}

func inherited(fd int) bool {
	flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0)
	return err == nil && flags&unix.FD_CLOEXEC == 0
}

// driveHelper sees the helper through to the program's start.
func driveHelper(cfg Config, control *os.File, path string, attr *syscall.ProcAttr) (procPid string, err error) {
	message := []byte{0}
	if cfg.Limits != nil {
		o := orders{Limits: *cfg.Limits, Supervisor: cfg.Supervisor, Files: len(attr.Files)}
		for _, entry := range attr.Env {
			o.Env = append(o.Env, []byte(entry))
		}
		message = append(message, wire.Encode(o)...)
	}
	replies := bufio.NewReader(control)
	if _, err := fmt.Fscanln(replies, &procPid); errors.Is(err, io.EOF) {
		if limit := limits.TaskLimit(); limit.Tight() {
			return "", limits.MaybeOutOfTasks("the isolation helper ended early", limit)
		}
		return "", errors.New("the isolation helper ended early; is it a shim binary, and recent enough?")
	}
	if cfg.needsNamespaces() {
		if err := mapIDs(procPid); err != nil {
			return "", limits.NoNamespaces(limits.System(), err)
		}
	}
	if _, err := control.Write(message); err != nil {
		return "", err
	}
	var step string
	var errno syscall.Errno
	_, err = fmt.Fscan(replies, &step, &errno)
	switch {
	case errors.Is(err, io.EOF):
		return procPid, nil
	case err != nil:
		return "", fmt.Errorf("the isolation helper: %w", err)
	case step == stepExec:
		return "", &os.PathError{Op: "exec", Path: path, Err: errno}
	case step == stepFinding:
		found := &finding.Finding{Cause: "the isolation helper failed"}
		_ = json.NewDecoder(replies).Decode(found)
		return "", found
	}
	return "", limits.NoNamespaces(limits.System(), os.NewSyscallError(step, errno))
}
