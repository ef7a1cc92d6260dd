package sandbox

import (
	"bufio"
	"cmp"
	"errors"
	"os"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/launch/hosts"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/confine"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/supervisor"
	"github.com/plugin-shim/plugin-shim/internal/sys/environ"
	"github.com/plugin-shim/plugin-shim/internal/sys/finding"
	"github.com/plugin-shim/plugin-shim/internal/sys/wire"
	"github.com/plugin-shim/plugin-shim/netns"
)

// This file is the helper, the process that isolates itself and then becomes the plugin. It is a process of its own,
// because a Go program can't run code between fork and exec, and because a plugin could read the memory of any process
// that shared its Landlock domain. helper_start.go has the wrapper's side.

// HelperCommand is the subcommand of shim that must call HelperMain. Its one argument is the descriptor of a socket. On
// that, the helper sends a report with its ProcPid and reads its Orders. The socket then closes as the program starts,
// or carries a report of a failure.
const HelperCommand = "internal-helper"

// HelperOrders say what the helper is to do.
type HelperOrders struct {
	Namespaces *netns.Config
	Limits     *confine.Limits
	Supervisor *supervisor.Attachment
	// LeavesWatcher has the run's watcher let go of the helper, so that the supervisor can trace it.
	LeavesWatcher bool

	Path string
	Args []string

	// StartHelper fills in the rest. The environment travels here, since a variable such as LD_PRELOAD must not act on the
	// helper, which is not confined yet.
	Env   []string
	Files int // how many descriptors the program is given
}

type report struct {
	ProcPid string
	Call    string // the system call that failed: "exec", or one that sets up the namespaces
	Errno   syscall.Errno
	Problem *finding.Finding // any other failure
}

// HelperMain is the helper's main. It must be called on the first thread, to which the parent-death signal belongs.
func HelperMain(args []string, leaveWatcher func()) error {
	fd, err := strconv.Atoi(cmp.Or(args...))
	if err != nil {
		return errors.New(HelperCommand + " is for shim's own use")
	}
	unix.CloseOnExec(fd)
	control := os.NewFile(uintptr(fd), "control")
	_ = wire.Write(control, report{ProcPid: netns.ProcPid()})
	if o, err := wire.Read[HelperOrders](bufio.NewReader(control)); err == nil {
		_ = wire.Write(control, o.become(leaveWatcher))
	}
	os.Exit(finding.StatusFailed) // without a word: its stderr is the plugin's
	return nil
}

// become returns only on failure.
func (o HelperOrders) become(leaveWatcher func()) (failure report) {
	if o.Namespaces != nil {
		if err := o.Namespaces.Enter(); err != nil {
			return notEntered(err)
		}
	}
	if o.Namespaces != nil && o.Namespaces.Tmpfs {
		name := netns.TmpfsName(netns.ProcPid())
		o.Env = environ.With(o.Env, "TMPDIR="+name, hosts.SocketDir+"="+name)
	}
	if err := o.limit(leaveWatcher); err != nil {
		return problem(err)
	}
	errors.As(syscall.Exec(o.Path, o.Args, o.Env), &failure.Errno)
	return report{Call: "exec", Errno: failure.Errno}
}

// notEntered reports why the namespaces could not be set up. Only the kernel's refusal lets Start's caller try
// another way.
func notEntered(err error) (failure report) {
	var refused *os.SyscallError
	if errors.As(err, &refused) && errors.As(refused, &failure.Errno) {
		return report{Call: refused.Syscall, Errno: failure.Errno}
	}
	return problem(err)
}

func problem(err error) report {
	cause, remedy, _ := finding.Split(err)
	return report{Problem: &finding.Finding{Cause: cause, Remedy: remedy}}
}

func (o HelperOrders) limit(leaveWatcher func()) error {
	if o.Limits != nil {
		o.Limits.GateFollows = o.Supervisor != nil && o.Supervisor.Gate != nil && o.Supervisor.Gate.Enforces
		if err := o.Limits.Apply(o.Files); err != nil {
			return err
		}
	}
	if o.Supervisor == nil {
		return nil
	}
	if o.LeavesWatcher {
		leaveWatcher()
	}
	return o.Supervisor.Attach()
}
