package child

import (
	"runtime"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The code in this file runs in forks of a threaded Go program, where the
// runtime does not work. Like package syscall's between fork and exec, it may
// only make raw system calls and use memory that exists already: no allocation,
// no lock, no pointer assignment, and no function that might grow the stack.
// All signals are blocked throughout.

// fork returns the pid of the keeper, or of its reaper. Those processes run the rest
// of this function, and never return. It is not split up, because Go checks its stack
// frame before the fork, and allows only a short chain of nosplit calls below it.
//
//go:noinline
//go:norace
func (p *plan) fork() (uintptr, syscall.Errno) {
	do(unix.SYS_RT_SIGPROCMASK, unix.SIG_SETMASK, uintptr(unsafe.Pointer(&p.allSignals)),
		uintptr(unsafe.Pointer(&p.oldMask)), sigsetSize)
	pid, errno := clone(uintptr(unix.SIGCHLD))
	if errno != 0 || pid != 0 {
		do(unix.SYS_RT_SIGPROCMASK, unix.SIG_SETMASK, uintptr(unsafe.Pointer(&p.oldMask)), 0, sigsetSize)
		return pid, errno
	}

	if len(p.reaper) > 0 {
		keeper, errno := clone(uintptr(unix.SIGCHLD))
		if errno == 0 && keeper != 0 { // if the fork failed, this process is the keeper
			closeRange(0, lastDescriptor)
			_ = run(p.reaper)
			exit()
		}
	}
	do(unix.SYS_PRCTL, unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0)
	var plugin uintptr
	errno = run(p.prepare)
	if errno == 0 {
		// CLONE_VFORK waits for the plugin's execve, so reportFailed comes before reportStarted.
		plugin, errno = clone(p.cloneFlags)
		if errno == 0 && plugin == 0 {
			errno = run(p.become)
		}
	}
	if errno != 0 {
		p.send(reportFailed, int32(errno))
		exit()
	}
	p.send(reportStarted, int32(plugin))
	for _, gap := range p.closeGaps {
		closeRange(gap[0], gap[1])
	}

	children, signalfdErr := raw(unix.SYS_SIGNALFD4, ^uintptr(0), uintptr(unsafe.Pointer(&p.childSignal)), sigsetSize,
		unix.SFD_NONBLOCK|unix.SFD_CLOEXEC)
	p.poll[0].Fd, p.poll[0].Events = int32(children), unix.POLLIN
	p.poll[1].Fd, p.poll[1].Events = int32(p.control), unix.POLLIN
	for running := true; ; {
		running = p.reap(plugin, running)
		if signalfdErr == 0 {
			do(unix.SYS_PPOLL, uintptr(unsafe.Pointer(&p.poll)), uintptr(len(p.poll)), 0, 0)
		} else { // nothing announces a child's end, so look every 20 ms
			p.interval.Nsec = 20e6
			do(unix.SYS_PPOLL, uintptr(unsafe.Pointer(&p.poll)), uintptr(len(p.poll)), uintptr(unsafe.Pointer(&p.interval)), 0)
		}
		do(unix.SYS_READ, children, uintptr(unsafe.Pointer(&p.signalInfo)), unsafe.Sizeof(p.signalInfo), 0)
		n, errno := raw(unix.SYS_READ, p.control, uintptr(unsafe.Pointer(&p.order)), 1, 0)
		switch {
		case errno != 0:
		case n == 0: // the wrapper was killed
			if running {
				do(unix.SYS_KILL, plugin, uintptr(unix.SIGKILL), 0, 0)
			}
			_ = run(p.abandoned)
			exit()
		case p.order == orderStay:
			_ = run(p.stay)
			exit()
		case p.order == orderEnd:
			exit()
		case running:
			do(unix.SYS_KILL, plugin, uintptr(p.order), 0, 0)
		}
	}
}

// reap collects the children that have ended, and returns whether the plugin
// still runs. Once it doesn't, each change is reported.
//
//go:nosplit
//go:norace
func (p *plan) reap(plugin uintptr, running bool) bool {
	for changed := false; ; changed = true {
		pid, errno := raw(unix.SYS_WAIT4, ^uintptr(0), uintptr(unsafe.Pointer(&p.status)), unix.WNOHANG|unix.WALL, 0)
		if errno == 0 && pid != 0 {
			if running && pid == plugin {
				running, p.report.value = false, p.status
			}
			continue
		}
		if changed && !running {
			if errno == unix.ECHILD {
				p.report.alone = 1
			}
			do(unix.SYS_GETRUSAGE, ^uintptr(0), uintptr(unsafe.Pointer(&p.report.rusage)), 0, 0) // RUSAGE_CHILDREN
			p.send(reportExited, p.report.value)
		}
		return running
	}
}

//go:nosplit
//go:norace
func closeRange(first, last uintptr) {
	if _, errno := raw(unix.SYS_CLOSE_RANGE, first, last, 0, 0); errno != 0 { // before Linux 5.9
		for fd := first; fd <= last && fd < 1024; fd++ {
			do(unix.SYS_CLOSE, fd, 0, 0, 0)
		}
	}
}

//go:nosplit
//go:norace
func (p *plan) send(kind, value int32) {
	p.report.kind, p.report.value = kind, value
	do(unix.SYS_WRITE, p.control, uintptr(unsafe.Pointer(&p.report)), unsafe.Sizeof(p.report), 0)
}

// run makes the calls in order, and stops at the first that fails.
//
//go:nosplit
//go:norace
func run(calls []call) syscall.Errno {
	for i := range calls {
		c := &calls[i]
		if _, errno := raw(c[0], c[1], c[2], c[3], c[4]); errno != 0 {
			return errno
		}
	}
	return 0
}

//go:nosplit
//go:norace
func clone(flags uintptr) (uintptr, syscall.Errno) {
	if runtime.GOARCH == "s390x" { // it takes the stack first
		return raw(unix.SYS_CLONE, 0, flags, 0, 0)
	}
	return raw(unix.SYS_CLONE, flags, 0, 0, 0)
}

//go:nosplit
//go:norace
func exit() { do(unix.SYS_EXIT_GROUP, 0, 0, 0, 0) }

// do makes a call whose failure nobody could act on.
//
//go:nosplit
//go:norace
func do(number, a, b, c, d uintptr) { _, _, _ = syscall.RawSyscall6(number, a, b, c, d, 0, 0) }

//go:nosplit
//go:norace
func raw(number, a, b, c, d uintptr) (uintptr, syscall.Errno) {
	result, _, errno := syscall.RawSyscall6(number, a, b, c, d, 0, 0)
	return result, errno
}
