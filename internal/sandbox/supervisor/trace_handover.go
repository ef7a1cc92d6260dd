package supervisor

import (
	"fmt"
	"math"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/sandbox/confine"
	"github.com/plugin-shim/plugin-shim/internal/sys/proc"
	"github.com/plugin-shim/plugin-shim/internal/sys/sock"
)

// This file makes a file that the tracer has opened the result of a thread's refused call. ptrace can't pass a
// descriptor, but the gate can. So the tracer has the thread call dup(confine.HandoverFD), which the gate answers, and
// then puts the thread's registers back. The thread's signals are blocked meanwhile, so it runs no code of its own.

// Handovers holds the files that the tracer has opened for threads, until the gate has given them over. The zero value
// is ready for use.
type Handovers struct {
	mu    sync.Mutex
	ready map[int]openFile // by thread
}

// openFile is a descriptor of the tracer's, and the flags with which a thread has asked for it.
type openFile struct{ fd, flags int }

// Give calls give with the file that is ready for a thread. It may be called from any goroutine.
func (h *Handovers) Give(tid int, give func(fd, flags int) error) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if file, isReady := h.ready[tid]; isReady {
		return give(file.fd, file.flags)
	}
	return unix.EBADF
}

func (h *Handovers) add(tid int, file openFile) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.ready == nil {
		h.ready = map[int]openFile{}
	}
	h.ready[tid] = file
}

func (h *Handovers) remove(tid int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	sock.Close(h.ready[tid].fd)
	delete(h.ready, tid)
}

// handover is the state of a thread that is fetching a file.
type handover struct {
	registers proc.Registers // at the end of its own call
	mask      uint64         // of the signals that it had blocked
	// takesTerminal says that opening the file would have made it the thread's controlling terminal, if it could be.
	takesTerminal bool
	fd            int64 // in the thread; -1 until it has one
}

// startHandover takes over fd.
func (t *fileTracer) startHandover(th *thread, r proc.Registers, fd int, takesTerminal bool) error {
	th.handover = &handover{registers: r, takesTerminal: takesTerminal, fd: -1}
	t.Handovers.add(th.id, openFile{fd, int(th.attempt.how.Flags)})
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
		t.Handovers.remove(th.id)
		th.handover = nil
	}
}
