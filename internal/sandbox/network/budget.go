package network

import (
	"fmt"
	"net"
	"os"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/sys/sock"
)

// This file bounds the descriptors that the gate keeps from one call to the next. Only hold and held.close count them.

// budget may be used from any goroutine.
type budget struct {
	limit int64
	used  atomic.Int64
}

func descriptorLimit() int64 {
	var limit unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &limit)
	return int64(min(limit.Cur-min(reservedDescriptors, limit.Cur*3/4), maxDescriptors))
}

// held owns a descriptor, which counts against the budget until it is closed.
type held struct {
	fd     int          // -1 after close or toConn
	file   *os.File     // after toFile
	conn   *net.TCPConn // after toConn
	budget *budget      // nil after close
}

// hold takes over fd. If the budget is used up, it closes fd.
func (b *budget) hold(fd int) (*held, error) {
	h := &held{fd: fd, budget: b}
	if b.used.Add(1) <= b.limit {
		return h, nil
	}
	h.close()
	why := "which is shim's limit"
	if b.limit < maxDescriptors {
		why = "and `ulimit -Hn` lets shim hold no more"
	}
	return nil, fmt.Errorf("the plugin has more than %d sockets waiting, %s", b.limit, why)
}

// socket makes a socket, and holds it.
func (b *budget) socket(family, kind, protocol int) (*held, error) {
	fd, err := unix.Socket(family, kind|unix.SOCK_CLOEXEC, protocol)
	if err != nil {
		return nil, wrapShortage(err)
	}
	return b.hold(fd)
}

// close does nothing to nil, or a second time.
func (h *held) close() {
	switch {
	case h == nil || h.budget == nil:
		return
	case h.conn != nil:
		_ = h.conn.Close()
	case h.file != nil:
		_ = h.file.Close()
	default:
		sock.Close(h.fd)
	}
	h.budget.used.Add(-1)
	h.fd, h.budget = -1, nil
}

// toFile sets h.file, which any goroutine may use, even during close. Deadlines work if the descriptor does not block.
func (h *held) toFile() { h.file = os.NewFile(uintptr(h.fd), "socket") }

// toConn sets h.conn, for a TCP socket.
func (h *held) toConn() error {
	h.toFile()
	conn, err := net.FileConn(h.file) // which makes a copy
	if err != nil {
		return wrapShortage(err)
	}
	h.fd, h.conn = -1, conn.(*net.TCPConn)
	return h.file.Close()
}
