package sandbox

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/sys/executable"
	"github.com/plugin-shim/plugin-shim/internal/sys/finding"
	"github.com/plugin-shim/plugin-shim/internal/sys/proc"
	"github.com/plugin-shim/plugin-shim/internal/sys/sock"
	"github.com/plugin-shim/plugin-shim/internal/sys/wire"
	"github.com/plugin-shim/plugin-shim/netns"
)

// ForkExec starts a process, as syscall.ForkExec does.
type ForkExec func(path string, argv []string, attr *syscall.ProcAttr) (pid int, err error)

// StartHelper starts the shim binary as a helper, and returns once that has become the program, with the name of its
// tmpfs if it has one. The program never starts with less isolation than o asks for. If it can't be executed itself,
// the error is an *os.PathError. After an error, the caller has to wait for the process, if there is one.
func StartHelper(forkExec ForkExec, shim string, o HelperOrders, attr syscall.ProcAttr) (tmpfs string, err error) {
	ours, theirs, err := sock.Pair(0)
	if err != nil {
		return "", err
	}
	control := os.NewFile(uintptr(ours), "helper")
	defer func() { _ = control.Close() }()

	o.Env, o.Files = attr.Env, len(attr.Files)
	attr.Env, attr.Files = []string{"GOMAXPROCS=1"}, slices.Clone(attr.Files)
	sys := *cmp.Or(attr.Sys, &syscall.SysProcAttr{})
	attr.Sys = &sys
	if o.Namespaces != nil {
		o.Namespaces.Prepare(attr.Sys)
	}
	if o.Supervisor != nil {
		copied := *o.Supervisor
		o.Supervisor = &copied
		o.Supervisor.FD = pass(&attr, o.Supervisor.FD)
	}
	_, err = forkExec(shim, []string{"shim", HelperCommand, strconv.Itoa(pass(&attr, theirs))}, &attr)
	_ = unix.Close(theirs)
	if err != nil {
		return "", cantStart(shim, attr.Dir, o.Namespaces != nil, err)
	}
	procPid, err := o.drive(control)
	if err != nil || o.Namespaces == nil || !o.Namespaces.Tmpfs {
		return "", err
	}
	return netns.TmpfsName(procPid), nil
}

// pass gives fd to the helper, and returns its number there: the first that no inherited descriptor has.
func pass(attr *syscall.ProcAttr, fd int) int {
	for sock.IsInherited(len(attr.Files)) {
		attr.Files = append(attr.Files, uintptr(len(attr.Files)))
	}
	attr.Files = append(attr.Files, uintptr(fd))
	return len(attr.Files) - 1
}

// drive sees the helper through to the program's start.
func (o HelperOrders) drive(control *os.File) (procPid string, err error) {
	reports := bufio.NewReader(control)
	hello, err := wire.Read[report](reports)
	if err != nil {
		if limit := proc.TaskLimit(); limit.Tight() && errors.Is(err, io.EOF) {
			return "", proc.MaybeOutOfTasks("the isolation helper ended early", limit)
		}
		return "", errors.New("the isolation helper ended early; is it a shim binary, and of this build?")
	}
	if o.Namespaces != nil {
		if err := netns.MapIDs(hello.ProcPid); err != nil {
			return "", err
		}
	}
	if err := wire.Write(control, o); err != nil {
		return "", err
	}
	switch failure, err := wire.Read[report](reports); {
	case errors.Is(err, io.EOF):
		return hello.ProcPid, nil
	case err != nil:
		return "", fmt.Errorf("the isolation helper: %w", err)
	case failure.Problem != nil:
		return "", failure.Problem
	case failure.Call == "exec":
		return "", &os.PathError{Op: "exec", Path: o.Path, Err: failure.Errno}
	default:
		return "", netns.Explain(os.NewSyscallError(failure.Call, failure.Errno))
	}
}

// cantStart explains why the helper, which may have been given namespaces, could not be executed.
func cantStart(path, dir string, namespaces bool, err error) error {
	const what = "the isolation helper can't be started"
	if early := executable.BeforeExec(what, dir, err); early != nil {
		return early
	}
	// These are how the kernel and its security modules refuse a namespace.
	refusals := []error{unix.EPERM, unix.EACCES, unix.ENOSPC, unix.EUSERS, unix.EINVAL, unix.ENOSYS}
	system, unfit := proc.ReadRestrictions(), executable.Unfit(executable.Inspect(path))
	switch {
	case namespaces && (system.NoProc || unfit == nil && slices.Contains(refusals, err)):
		return proc.NoNamespaces(system, os.NewSyscallError("clone", err))
	case unfit != nil:
		return &finding.Finding{Cause: "the isolation helper " + unfit.Cause, Remedy: unfit.Remedy}
	}
	return fmt.Errorf("%s: %w", what, err)
}
