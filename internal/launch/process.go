package launch

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/sys/proc"
)

// This file starts a plugin's process, signals it, and learns how it ended.
//
// The plugin's parent has to last as long as the host, because some providers leave an SSH tunnel running for as long
// as that parent lives. In a Go host, the parent is the host. A wrapper has to exit with its plugin, so it puts a
// keeper in between.

// process is a started plugin. Its methods may be called from any goroutine.
type process struct {
	Pid    int
	Exited chan struct{}
	Status syscall.WaitStatus // valid once Exited is closed

	keeper *Keeper // nil for a child of this process

	mu    sync.Mutex // keeps the pid from being reused while a signal is sent
	usage Usage
}

// usageOf returns the kernel's figures for processes that have just ended, with the
// children that they waited for.
func usageOf(r *syscall.Rusage) Usage {
	return Usage{
		CPU: time.Duration(r.Utime.Nano() + r.Stime.Nano()), Ended: time.Now().UnixNano(),
		PeakMemory: int64(r.Maxrss) << 10, //nolint:unconvert // 32 bits on some machines
	}
}

// startChild is syscall.ForkExec for a plugin without a keeper. The plugin is killed if this process dies.
func startChild(path string, argv []string, attr *syscall.ProcAttr) (*process, error) {
	p := &process{Exited: make(chan struct{})}
	sys, withSignal := *attr.Sys, *attr
	sys.Pdeathsig, withSignal.Sys = unix.SIGKILL, &sys
	started := make(chan error, 1)
	go func() {
		// The parent-death signal follows the forking thread, so that must not end sooner.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		var err error
		p.Pid, err = syscall.ForkExec(path, argv, &withSignal)
		started <- err
		if err == nil {
			p.wait()
		}
	}()
	return p, <-started
}

func (p *process) wait() {
	var info unix.Siginfo
	for err := error(unix.EINTR); errors.Is(err, unix.EINTR); {
		err = unix.Waitid(unix.P_PID, p.Pid, &info, unix.WEXITED|unix.WNOWAIT, nil)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	var status syscall.WaitStatus
	var usage syscall.Rusage
	_, _ = syscall.Wait4(p.Pid, &status, syscall.WNOHANG, &usage)
	p.noteEnd(status, usageOf(&usage))
}

// noteEnd needs mu. After the first call, only the usage counts.
func (p *process) noteEnd(status syscall.WaitStatus, used Usage) {
	p.usage = cmp.Or(used, p.usage)
	if !proc.Closed(p.Exited) {
		p.Status = status
		close(p.Exited)
	}
}

// Signal sends sig, and reports whether the process was still there.
func (p *process) Signal(sig syscall.Signal) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if proc.Closed(p.Exited) {
		return false
	}
	if p.keeper != nil {
		return p.keeper.order(byte(sig))
	}
	return unix.Kill(p.Pid, sig) == nil
}

// anyAncestor stands for an ancestor when orphans may have gone to init.
const anyAncestor = 0

// signalWriters signals the processes below ancestor that write to the plugin's
// pipes, except one. They are what the host would take for the plugin. The
// programs and daemons that a provider runs have pipes of their own.
func signalWriters(ancestor, except int, pipes []uint64, sig syscall.Signal) {
	// The plugin may be dying. One search can then miss its children as they move to the keeper, and
	// another as the keeper collects it, which shifts the kernel's list.
	var candidates []int
	for range 3 {
		candidates = append(candidates, proc.Descendants(ancestor)...)
	}
	slices.Sort(candidates)
	candidates = slices.Compact(candidates)
	if ancestor == anyAncestor && proc.Works() {
		for _, dir := range proc.Processes(func(string) bool { return true }) {
			pid, _ := strconv.Atoi(filepath.Base(dir))
			candidates = append(candidates, pid)
		}
	}
	for _, pid := range candidates {
		if pid != except && pid != os.Getpid() && proc.WritesTo(pid, pipes) {
			_ = unix.Kill(pid, sig)
		}
	}
}

// Usage returns what the ended processes of the plugin have consumed.
func (p *process) Usage() Usage {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.usage
}

// Ancestor returns the process below which all the plugin's processes are found. Only a keeper is such a one.
func (p *process) Ancestor() int {
	if p.keeper != nil {
		return p.keeper.pid
	}
	return anyAncestor
}
