package intercept

import (
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/sys/proc"
)

// Nearly all the system calls between a fork and its execve are one loop that
// resets some 60 signal handlers. Stepping through it would be most of the cost
// of a launch, so the child runs through it freely where the kernel allows that
// (amd64, from Linux 6.4). Syscall user dispatch lets calls from the loop's one
// instruction pass, and turns the first from anywhere else into a SIGSYS. The
// tracer takes that signal away, and steps on from the same call.
//
// An apply of 200 provisioners takes a third longer without this: see BenchmarkProvisioners.

// dispatchConfig is struct ptrace_sud_config, with no selector.
type dispatchConfig struct{ mode, _, offset, length uint64 }

// sysUserDispatch is the si_code of such a SIGSYS.
const sysUserDispatch = 2

// skipLoop is called as t enters any system call but execve.
func (t *task) skipLoop(r *proc.Registers) {
	site := r.Instruction()
	if r.Number() != unix.SYS_RT_SIGACTION || !t.shared || runtime.GOARCH != "amd64" {
		site = 0
	}
	if site != 0 && site == t.sigactionSite {
		if errno := proc.PtraceWith(unix.PTRACE_GETSIGMASK, t.tid, unsafe.Sizeof(t.mask), &t.mask); errno == 0 {
			t.skipping = t.dispatch(dispatchConfig{mode: unix.PR_SYS_DISPATCH_ON, offset: site, length: 1}) == 0
		}
	}
	t.sigactionSite = site
}

// endSkip is called at the SIGSYS that ends the loop.
func (tr *tracer) endSkip(t *task) {
	_ = t.dispatch(dispatchConfig{})
	// The kernel has unblocked the signal to send it.
	_ = proc.PtraceWith(unix.PTRACE_SETSIGMASK, t.tid, unsafe.Sizeof(t.mask), &t.mask)
	if r, err := proc.ReadRegisters(t.tid); err == nil {
		_ = r.Again(t.tid, r.Number())
	}
	t.skipping, t.inSyscall, t.sigactionSite = false, false, 0
	tr.resume(t, 0)
}

func (t *task) dispatch(c dispatchConfig) unix.Errno {
	return proc.PtraceWith(unix.PTRACE_SET_SYSCALL_USER_DISPATCH_CONFIG, t.tid, unsafe.Sizeof(c), &c)
}
