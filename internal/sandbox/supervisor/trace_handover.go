package supervisor

import (
	"fmt"
	"math"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/sandbox/confine"
	"github.com/plugin-shim/plugin-shim/internal/sys/proc"
	"github.com/plugin-shim/plugin-shim/internal/sys/sock"
)

// This file makes a file that the tracer has opened the result of a thread's refused call. ptrace can't pass a
// descriptor, but the gate can. So the tracer has the thread call dup(confine.HandoverFD), which the gate answers, and
// then puts the thread's registers back. The thread's signals are blocked meanwhile, so it runs no code of its own.

// handOver calls give with the file that is ready for a thread. The gate calls it, from any goroutine.
func (t *fileTracer) handOver(tid int, give func(fd, flags int) error) error {
	t.readyMu.Lock()
	defer t.readyMu.Unlock()
	if h := t.ready[tid]; h != nil {
		return give(h.opened, h.flags)
	}
	return unix.EBADF
}

// handover is the state of a thread that is fetching a file.
type handover struct {
	opened, flags int // a descriptor of the tracer's, and how the thread has asked for it

	registers proc.Registers // at the end of its own call
	mask      uint64         // of the signals that it had blocked
	// takesTerminal says that opening the file would have made it the thread's controlling terminal, if it could be.
	takesTerminal bool
	fd            int64 // in the thread; -1 until it has one
}

// startHandover takes over fd.
func (t *fileTracer) startHandover(th *thread, r proc.Registers, fd int, takesTerminal bool) error {
	flags := int(th.attempt.how.Flags)
	th.handover = &handover{opened: fd, flags: flags, registers: r, takesTerminal: takesTerminal, fd: -1}
	t.readyMu.Lock()
	t.ready[th.id] = th.handover
	t.readyMu.Unlock()
	all := uint64(math.MaxUint64)
	if errno := proc.PtraceWith(unix.PTRACE_GETSIGMASK, th.id, proc.WordSize, &th.handover.mask); errno != 0 {
		return errno
	} else if errno := proc.PtraceWith(unix.PTRACE_SETSIGMASK, th.id, proc.WordSize, &all); errno != 0 {
		return errno
	}
	return r.Again(th.id, unix.SYS_DUP, confine.HandoverFD)
}

// continueHandover is called as the thread enters or leaves a call that the tracer has set up.
func (t *fileTracer) continueHandover(th *thread) error {
	info, err := readSyscallInfo(th.id)
	h, result := th.handover, info.number
	switch {
	case err != nil, info.stop != unix.PTRACE_SYSCALL_INFO_EXIT:
		return err
	case h.fd >= 0:
		result = h.fd
	case result == proc.RestartIfAsked: // by SIGSTOP, which can't be blocked
		return h.registers.Again(th.id, unix.SYS_DUP, confine.HandoverFD)
	case result >= 0 && h.takesTerminal:
		h.fd = result
		return h.registers.Again(th.id, unix.SYS_IOCTL, uint64(h.fd), unix.TIOCSCTTY, 0)
	}
	t.endHandover(th)
	if errno := proc.PtraceWith(unix.PTRACE_SETSIGMASK, th.id, proc.WordSize, &h.mask); errno != 0 {
		return errno
	} else if err := h.registers.Return(th.id, result); err != nil {
		return err
	} else if result < 0 && result != -int64(unix.EMFILE) {
		return fmt.Errorf("a listed file can't be handed over (%s)", unix.Errno(-result).Error())
	}
	return nil
}

func (t *fileTracer) endHandover(th *thread) {
	if th != nil && th.handover != nil {
		t.readyMu.Lock()
		defer t.readyMu.Unlock()
		sock.Close(th.handover.opened)
		delete(t.ready, th.id)
		th.handover = nil
	}
}
