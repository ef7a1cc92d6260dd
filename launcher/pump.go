package launcher

import (
	"errors"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// pump hands what a plugin writes to a pipe to a function, which gets an empty
// chunk at the end. A nil pump does nothing.
type pump struct {
	pipe *os.File
	fd   int
	take func(chunk []byte)
	eof  chan struct{}

	mu     sync.Mutex // makes a read and its delivery one step
	buffer []byte
}

// newPump also returns the end that the plugin writes to.
func newPump(take func([]byte)) (*pump, *os.File, error) {
	var fds [2]int
	if err := unix.Pipe2(fds[:], unix.O_CLOEXEC); err != nil {
		return nil, nil, os.NewSyscallError("pipe", err)
	}
	_ = unix.SetNonblock(fds[0], true)
	p := &pump{pipe: os.NewFile(uintptr(fds[0]), "output"), fd: fds[0], take: take, eof: make(chan struct{})}
	return p, os.NewFile(uintptr(fds[1]), "output"), nil
}

func (p *pump) start() {
	if p == nil {
		return
	}
	conn, _ := p.pipe.SyscallConn()
	go func() {
		for !closed(p.eof) && conn.Read(func(uintptr) bool { return p.step() >= 0 }) == nil {
		}
	}()
}

// step delivers one chunk and returns its size, or -1 if none is ready.
func (p *pump) step() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	if closed(p.eof) {
		return 0
	}
	if p.buffer == nil {
		p.buffer = make([]byte, 16<<10)
	}
	n, err := unix.Read(p.fd, p.buffer)
	if errors.Is(err, unix.EAGAIN) {
		return -1
	}
	n = max(n, 0)
	p.take(p.buffer[:n])
	if n == 0 {
		close(p.eof)
	}
	return n
}

// flush delivers what the pipe holds now. It does not wait for the end, since a
// child of the plugin may keep the pipe open, and even keep writing.
func (p *pump) flush() {
	if p == nil {
		return
	}
	conn, _ := p.pipe.SyscallConn()
	_ = conn.Control(func(uintptr) {
		held, _ := unix.IoctlGetInt(p.fd, unix.TIOCINQ)
		for n := 1; n > 0 && held >= 0; held -= n {
			n = p.step()
		}
	})
}

func (p *pump) close() {
	if p != nil {
		go func() { _ = p.pipe.Close() }() // waits for a delivery that may be stuck
	}
}
