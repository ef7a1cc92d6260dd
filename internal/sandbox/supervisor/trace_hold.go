package supervisor

import (
	"time"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/sandbox/denial"
	"github.com/plugin-shim/plugin-shim/internal/sys/proc"
)

// report passes on the uses of one call, and holds the thread if that is asked for.
func (t *fileTracer) report(tid int, call ...denial.Use) {
	if release := t.Used(tid, call...); release != nil {
		t.held[tid] = release
	}
}

// wait returns the next event. Nothing wakes wait4 when a thread is released, so it polls while any is held.
func (t *fileTracer) wait(status *unix.WaitStatus) (tid int, err error) {
	for len(t.held) > 0 {
		for tid, release := range t.held {
			if proc.Closed(release) {
				delete(t.held, tid)
				_ = proc.Ptrace(unix.PTRACE_CONT, tid, 0)
			}
		}
		if tid, err := unix.Wait4(-1, status, unix.WALL|unix.WNOHANG, nil); tid != 0 {
			return tid, err
		}
		time.Sleep(releasePoll)
	}
	return unix.Wait4(-1, status, unix.WALL, nil)
}
