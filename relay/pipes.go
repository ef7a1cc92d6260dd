package relay

import (
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/sys/sock"
)

// These bound a relay's share of its user's pipe quota. docs/performance.md has
// the figure for a whole wrapper.
// A flow keeps a pipe only while its reader lags, and copies when none is free.
const (
	maxPipes    = 4
	defaultSize = 64 << 10
	grownSize   = 256 << 10
)

type pipe struct{ r, w int }

// pipes lends out empty pipes.
type pipes struct {
	idle    []*pipe
	open    int
	grown   *pipe
	refused bool // splice does not work here
}

func newPipe() (*pipe, error) {
	var fds [2]int
	if err := unix.Pipe2(fds[:], unix.O_CLOEXEC|unix.O_NONBLOCK); err != nil {
		return nil, os.NewSyscallError("pipe", err)
	}
	return &pipe{r: fds[0], w: fds[1]}, nil
}

// take returns nil when the caller has to copy.
func (ps *pipes) take() (*pipe, error) {
	switch last := len(ps.idle) - 1; {
	case ps.refused:
		return nil, nil
	case last >= 0:
		p := ps.idle[last]
		ps.idle = ps.idle[:last]
		return p, nil
	case ps.open == maxPipes:
		return nil, nil
	}
	p, err := newPipe()
	if err == nil {
		ps.open++
	}
	return p, err
}

func (ps *pipes) put(p *pipe) { ps.idle = append(ps.idle, p) }

func (ps *pipes) discard(p *pipe) {
	sock.Close(p.r, p.w)
	ps.open--
	if p == ps.grown {
		ps.grown = nil
	}
}

// grow enlarges p, unless another pipe is enlarged already. If the user is over
// the pipe quota, the kernel leaves p as it is.
func (ps *pipes) grow(p *pipe) {
	if ps.grown == nil {
		ps.grown = p
		_, _ = unix.FcntlInt(uintptr(p.r), unix.F_SETPIPE_SZ, grownSize)
	}
}

func (ps *pipes) shrink() {
	if slices.Contains(ps.idle, ps.grown) {
		_, _ = unix.FcntlInt(uintptr(ps.grown.r), unix.F_SETPIPE_SZ, defaultSize)
		ps.grown = nil
	}
}

func (ps *pipes) closeIdle() {
	for _, p := range ps.idle {
		ps.discard(p)
	}
	ps.idle = nil
}

// splice never blocks, so the scheduler need not hear of it.
func splice(from, to, limit int) (int, unix.Errno) {
	n, _, errno := unix.RawSyscall6(unix.SYS_SPLICE, uintptr(from), 0, uintptr(to), 0,
		uintptr(limit), unix.SPLICE_F_NONBLOCK)
	return int(n), errno
}
