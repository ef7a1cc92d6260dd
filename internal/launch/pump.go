package launch

import (
	"errors"
	"io"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/sys/proc"
	"github.com/plugin-shim/plugin-shim/internal/sys/sock"
)

const (
	pumpSize = 64 << 10 // what a pipe holds
	// batchTime is how long log lines collect before they are passed on, so that
	// the wrapper does not wake for each. Filling the pipe in that time takes
	// 16 MB/s, and a pump that finds it half full does not wait.
	batchTime = 4 * time.Millisecond
)

// pump hands what a plugin writes to a pipe to a function, which gets an empty
// chunk at the end. A nil pump does nothing.
type pump struct {
	fd     int
	file   *os.File // owns fd, and can be closed during a read
	inode  uint64
	waiter *sock.Waiter
	take   func(chunk []byte)
	eof    chan struct{}

	mu     sync.Mutex // makes a read and its delivery one step
	buffer []byte
}

// newPump also returns the end that the plugin writes to.
func newPump(take func([]byte)) (*pump, *os.File, error) {
	waiter, err := sock.NewWaiter()
	if err != nil {
		return nil, nil, err
	}
	var fds [2]int
	if err := unix.Pipe2(fds[:], unix.O_CLOEXEC); err != nil {
		waiter.Close()
		return nil, nil, os.NewSyscallError("pipe", err)
	}
	var st unix.Stat_t
	_ = unix.Fstat(fds[0], &st)
	p := &pump{fd: fds[0], file: os.NewFile(uintptr(fds[0]), "output"), inode: st.Ino, waiter: waiter, take: take}
	p.eof, p.buffer = make(chan struct{}), make([]byte, pumpSize)
	_ = unix.SetNonblock(p.fd, true) // only now, or Go would poll it and wake for every write
	_, _ = unix.FcntlInt(uintptr(fds[1]), unix.F_SETSIG, PipeMark)
	return p, os.NewFile(uintptr(fds[1]), "output"), nil
}

func pipesOf(pumps ...*pump) (inodes []uint64) {
	for _, p := range pumps {
		if p != nil {
			inodes = append(inodes, p.inode)
		}
	}
	return inodes
}

// start pumps in the background, in batches once batching is closed.
func (p *pump) start(batching <-chan struct{}) {
	if p == nil {
		return
	}
	go func() {
		for !proc.Closed(p.eof) {
			if err := p.waiter.Wait(p.fd, unix.EPOLLIN); err != nil {
				return
			}
			n := p.step()
			if n > 0 && n < pumpSize/2 && proc.Closed(batching) {
				time.Sleep(batchTime)
			}
		}
	}()
}

// step delivers one chunk and returns its size, or 0 if none is ready.
func (p *pump) step() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	if proc.Closed(p.eof) {
		return 0
	}
	n, err := p.file.Read(p.buffer)
	if err != nil && !errors.Is(err, io.EOF) {
		return 0
	}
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
	held, _ := unix.IoctlGetInt(p.fd, unix.TIOCINQ)
	for n := 1; n > 0 && held >= 0; held -= n {
		n = p.step()
	}
}

func (p *pump) close() {
	if p != nil {
		p.waiter.Close()
		_ = p.file.Close()
	}
}
