package observe

import (
	"sync"

	"golang.org/x/sys/unix"
)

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
