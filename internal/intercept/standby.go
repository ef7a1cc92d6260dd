package intercept

import (
	"path/filepath"
	"runtime"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/sys/finding"
	"github.com/plugin-shim/plugin-shim/internal/sys/proc"
)

// FailAtExit traces a process whose tracer has died, only to make its exit status a failure. It calls exiting before
// that exit. It returns when the process has ended, or if it can't be traced.
func FailAtExit(pid int, exiting func()) {
	runtime.LockOSThread()
	seizeThreads(pid)
	for {
		var status unix.WaitStatus
		tid, err := unix.Wait4(-1, &status, unix.WALL, nil)
		request, sig, event := unix.PTRACE_SYSCALL, status.StopSignal(), int(status>>16)
		switch {
		case err == unix.ECHILD:
			return
		case !status.Stopped():
			continue
		case event == unix.PTRACE_EVENT_STOP && sig != unix.SIGTRAP:
			request, sig = unix.PTRACE_LISTEN, 0 // job control: it stays stopped until SIGCONT
		case event != 0:
			sig = 0
		case sig == proc.SyscallStop:
			sig = 0
			if r, status, isExit := readExit(tid); isExit {
				_ = r.SetArguments(tid, uint64(asFailure(status, finding.StatusFailed)))
				exiting()
			}
		}
		_ = proc.Ptrace(request, tid, uintptr(sig))
	}
}

// seizeThreads starts to trace each thread of a running process, and makes it stop.
func seizeThreads(pid int) {
	seize := func(tid int) unix.Errno {
		errno := proc.Ptrace(unix.PTRACE_SEIZE, tid, unix.PTRACE_O_TRACESYSGOOD|unix.PTRACE_O_TRACECLONE)
		_ = proc.Ptrace(unix.PTRACE_INTERRUPT, tid, 0)
		return errno
	}
	// A dying tracer closes its files a moment before it lets go.
	for deadline := time.Now().Add(time.Second); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		if errno := seize(pid); errno != unix.EPERM {
			break
		}
	}
	for foundNew := true; foundNew; { // a thread may start another before it is seized
		foundNew = false
		for _, dir := range proc.Threads(pid) {
			tid, _ := strconv.Atoi(filepath.Base(dir))
			if errno := seize(tid); errno == 0 {
				foundNew = true
			}
		}
	}
}
