package launcher

import (
	"errors"
	"os"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// process is a child that can be signalled safely at any time.
type process struct {
	pid    int
	exited chan struct{}
	status syscall.WaitStatus // valid once exited is closed

	mu sync.Mutex // keeps the pid from being freed under a signal
}

// startProcess calls forkExec on a thread that then waits for the child. The
// parent-death signal follows the forking thread, so that must not end sooner.
func startProcess(forkExec func() (int, error)) (*process, error) {
	p := &process{exited: make(chan struct{})}
	started := make(chan error, 1)
	go func() {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		var err error
		p.pid, err = forkExec()
		if started <- err; err == nil {
			p.wait()
		}
	}()
	return p, <-started
}

func (p *process) wait() {
	var info unix.Siginfo
	for err := error(unix.EINTR); errors.Is(err, unix.EINTR); {
		err = unix.Waitid(unix.P_PID, p.pid, &info, unix.WEXITED|unix.WNOWAIT, nil)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	_, _ = syscall.Wait4(p.pid, &p.status, syscall.WNOHANG, nil)
	close(p.exited)
}

// signal reports whether the process was still there.
func (p *process) signal(sig syscall.Signal) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return !closed(p.exited) && unix.Kill(p.pid, sig) == nil
}

// exiting reports whether the process has begun to exit, which closes its
// sockets some time before it can be waited for. Without a /proc of our own
// pid namespace, that is not known.
func (p *process) exiting() (exiting, known bool) {
	const pfExiting = 0x4 // linux/sched.h
	stat, _ := os.ReadFile("/proc/" + strconv.Itoa(p.pid) + "/stat")
	if closed(p.exited) {
		return true, true
	}
	// After the name come state, ppid, pgrp, session, tty, tpgid and flags.
	fields := strings.Fields(string(stat[strings.LastIndexByte(string(stat), ')')+1:]))
	if len(fields) < 7 || fields[1] != strconv.Itoa(os.Getpid()) {
		return false, false
	}
	flags, _ := strconv.ParseUint(fields[6], 10, 64)
	return flags&pfExiting != 0, true
}
