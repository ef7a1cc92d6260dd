package intercept

import (
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/sys/finding"
	"github.com/plugin-shim/plugin-shim/internal/sys/proc"
)

// Supported returns why nothing can be traced with this processor or kernel, or nil.
func Supported() error {
	if !proc.Supported {
		return &finding.Finding{
			Cause: "plugins can't be intercepted on " + runtime.GOARCH, Remedy: "that needs amd64 or arm64",
		}
	}
	if _, errno := peek(unix.WNOHANG); errno != 0 && errno != unix.ECHILD {
		return proc.CantWait(errno)
	}
	return nil
}

// Permit lets a process that is no ancestor trace this one, under Yama.
func Permit(tracer int) { _ = unix.Prctl(unix.PR_SET_PTRACER, uintptr(tracer), 0, 0, 0) }

// Refusal is the errno with which ptrace refused to start, or 0.
type Refusal syscall.Errno

// Explain must be called in the process that was to be traced.
func (r Refusal) Explain() error {
	if r == 0 {
		return nil
	}
	return proc.NoPtrace(proc.ReadRestrictions(), syscall.Errno(r))
}

// Trace seizes the first thread of the process root, tells attached how that went,
// and traces it and its descendants until there is nothing left to do.
func Trace(root int, cfg Config, attached func(Refusal)) error {
	// The tracer is a thread. When it ends, as a locked goroutine's does, the
	// kernel detaches its tracees and delivers their pending signals.
	result := make(chan error)
	go func() {
		runtime.LockOSThread()
		errno := seize(root, cfg.HoldAll)
		attached(Refusal(errno))
		if errno != 0 {
			result <- nil
			return
		}
		result <- newTracer(root, cfg).run()
	}()
	return <-result
}

func seize(pid int, exitKill bool) syscall.Errno {
	options := proc.FollowOptions
	if pid == 1 {
		// The tracer dies with the pid namespace, before it could see the end.
		options |= unix.PTRACE_O_TRACEEXIT
	}
	if exitKill {
		options |= unix.PTRACE_O_EXITKILL
	}
	return proc.Ptrace(unix.PTRACE_SEIZE, pid, uintptr(options))
}
