package child

import (
	"fmt"
	"os/signal"
	"runtime"
	"slices"
	"sync"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// call is a system call's number and arguments.
type call = [5]uintptr

// plan is everything that the forked processes need. It is worked out before the
// fork, since afterwards they can neither allocate nor grow their stacks.
type plan struct {
	control    uintptr
	cloneFlags uintptr
	reaper     []call // all that the reaper does; empty if there is none
	prepare    []call // by the keeper, before it forks the plugin
	become     []call // by the plugin; the last is its execve
	stay       []call // these two end with the keeper's execve
	abandoned  []call
	closeGaps  [][2]uintptr // the descriptors that the keeper closes

	// Memory that the calls and the loop use.
	allSignals, oldMask, childSignal unix.Sigset_t
	report                           report
	poll                             [2]unix.PollFd
	interval                         unix.Timespec
	status                           int32
	order                            byte
	signalInfo                       unix.SignalfdSiginfo

	pinner runtime.Pinner
	err    error
}

// sigaction has the handler first, as the kernel's struct does. The rest is zero.
type sigaction [8]uintptr

const (
	sigsetSize     = 8
	sigIgnore      = 1
	lastDescriptor = 1<<31 - 1
)

// handled are the signals for which Go's handler must not run in a fork.
var handled = []unix.Signal{
	unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGUSR1, unix.SIGUSR2, unix.SIGPIPE,
}

// forkKeeper starts a keeper, which starts the plugin. Of attr.Sys, only
// Cloneflags and AmbientCaps count. Descriptors can only move to lower numbers.
func forkKeeper(k *Keeper, control int, path string, argv []string, attr *syscall.ProcAttr) (int, error) {
	p := &plan{control: uintptr(control), cloneFlags: attr.Sys.Cloneflags | unix.CLONE_VFORK | uintptr(unix.SIGCHLD)}
	defer p.pinner.Unpin()
	for target, source := range attr.Files {
		switch {
		case int(source) < target || control == target:
			return 0, fmt.Errorf("descriptor %d can't be set without losing another", target)
		case int(source) == target:
			p.become = append(p.become, call{unix.SYS_FCNTL, source, unix.F_SETFD, 0})
		default:
			p.become = append(p.become, call{unix.SYS_DUP3, source, uintptr(target)})
		}
	}
	p.planPlugin(path, argv, attr)
	p.planKeeper(k)
	if p.err != nil {
		return 0, p.err
	}

	syscall.ForkLock.Lock()
	pid, errno := p.fork()
	syscall.ForkLock.Unlock()
	if errno != 0 {
		return 0, errno
	}
	return int(pid), nil
}

func (p *plan) planPlugin(path string, argv []string, attr *syscall.ProcAttr) {
	if attr.Dir != "" {
		p.become = append(p.become, call{unix.SYS_CHDIR, p.text(attr.Dir)})
	}
	if caps := attr.Sys.AmbientCaps; len(caps) > 0 {
		sets := new([2]unix.CapUserData)
		for _, c := range caps {
			set := &sets[c/32]
			set.Inheritable |= 1 << (c % 32)
			set.Permitted, set.Effective = set.Inheritable, set.Inheritable
		}
		p.become = append(p.become,
			call{unix.SYS_CAPSET, address(p, &unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}), address(p, sets)})
		for _, c := range caps {
			p.become = append(p.become, call{unix.SYS_PRCTL, unix.PR_CAP_AMBIENT, unix.PR_CAP_AMBIENT_RAISE, c})
		}
	}
	if limit := originalFileLimit(); limit != nil {
		p.become = append(p.become, call{unix.SYS_PRLIMIT64, 0, unix.RLIMIT_NOFILE, address(p, limit)})
	}
	for _, sig := range handled {
		if sig == unix.SIGPIPE || !signal.Ignored(sig) { // a wrapper ignores SIGPIPE for itself
			p.become = append(p.become, call{unix.SYS_RT_SIGACTION, uintptr(sig), address(p, &sigaction{}), 0, sigsetSize})
		}
	}
	p.become = append(p.become,
		call{unix.SYS_PRCTL, unix.PR_SET_PDEATHSIG, uintptr(unix.SIGKILL)},
		call{unix.SYS_RT_SIGPROCMASK, unix.SIG_SETMASK, address(p, &p.oldMask), 0, sigsetSize},
		p.execve(path, argv, attr.Env))
}

func (p *plan) planKeeper(k *Keeper) {
	for i := range p.allSignals.Val {
		p.allSignals.Val[i]-- // sets every bit, whatever the size of a word
	}
	p.childSignal.Val[0] = 1 << (unix.SIGCHLD - 1)
	p.prepare = []call{{unix.SYS_PRCTL, unix.PR_SET_NAME, p.text("shim-keeper")}}
	if k.NeedsReaper {
		p.reaper = []call{{unix.SYS_PRCTL, unix.PR_SET_NAME, p.text("shim-reaper")}, {unix.SYS_WAIT4, ^uintptr(0)}}
	}
	if k.Landlock >= 0 {
		p.prepare = append(p.prepare, call{unix.SYS_PRCTL, unix.PR_SET_NO_NEW_PRIVS, 1},
			call{unix.SYS_LANDLOCK_RESTRICT_SELF, uintptr(k.Landlock)})
	}

	// The host waits until nobody holds the wrapper's pipes.
	first := uintptr(0)
	for _, fd := range slices.Sorted(slices.Values(append([]int{int(p.control)}, k.Files...))) {
		if uintptr(fd) > first {
			p.closeGaps = append(p.closeGaps, [2]uintptr{first, uintptr(fd) - 1})
		}
		first = uintptr(fd) + 1
	}
	p.closeGaps = append(p.closeGaps, [2]uintptr{first, lastDescriptor})

	// Ignoring a signal also discards one that came while it was blocked.
	var leave []call
	for _, sig := range handled {
		leave = append(leave, call{unix.SYS_RT_SIGACTION, uintptr(sig), address(p, &sigaction{sigIgnore}), 0, sigsetSize})
	}
	for _, fd := range k.Files {
		leave = append(leave, call{unix.SYS_FCNTL, uintptr(fd), unix.F_SETFD, 0})
	}
	p.stay = append(slices.Clone(leave), p.execve(k.Program, k.Stay, k.Env))
	p.abandoned = append(leave, p.execve(k.Program, k.Abandoned, k.Env))
}

// argument is what a planned system call may point to.
type argument interface {
	sigaction | unix.Sigset_t | unix.Rlimit | unix.CapUserHeader | [2]unix.CapUserData | byte | *byte
}

// address keeps a value alive and in place until the fork is over.
func address[T argument](p *plan, value *T) uintptr {
	p.pinner.Pin(value)
	return uintptr(unsafe.Pointer(value))
}

func (p *plan) text(s string) uintptr {
	pointer, err := syscall.BytePtrFromString(s)
	if err != nil {
		p.err = err
		return 0
	}
	return address(p, pointer)
}

func (p *plan) execve(path string, argv, env []string) call {
	list := func(texts []string) uintptr {
		pointers, err := syscall.SlicePtrFromStrings(texts)
		if err != nil {
			p.err = err
			return 0
		}
		return address(p, &pointers[0])
	}
	return call{unix.SYS_EXECVE, p.text(path), list(argv), list(env)}
}

// originalFileLimit is the limit on open files that this process was given. Go's
// runtime raises it, and shows the original in one way only: syscall.Exec
// restores it, even if it then fails.
var originalFileLimit = sync.OnceValue(func() *unix.Rlimit {
	var raised, original unix.Rlimit
	before := unix.Getrlimit(unix.RLIMIT_NOFILE, &raised)
	_ = syscall.Exec("", nil, nil)
	after := unix.Getrlimit(unix.RLIMIT_NOFILE, &original)
	if before != nil || after != nil || original == raised {
		return nil
	}
	_ = unix.Setrlimit(unix.RLIMIT_NOFILE, &raised)
	return &original
})
