package relay

import "golang.org/x/sys/unix"

// A relay starts small and quick to respond. This file trades some of that for
// throughput, only while bytes flow in bulk.

const (
	// A splice of bulkSize fills a default pipe.
	bulkSize = 64 << 10

	// A wide send buffer lets the relay run ahead of the reader. Only maxWide
	// flows get one, to bound the kernel memory that stalled peers can pin.
	wideBuffer = 4 << 20
	maxWide    = 8
)

// pace adapts to a splice of n bytes from e.
func (l *loop) pace(e *end, n int) {
	if n >= bulkSize {
		l.pipes.grow(e.pipe)
		if !e.wide && l.wide < maxWide {
			e.wide = true
			l.wide++
			// The kernel lowers the size to net.core.wmem_max.
			_ = unix.SetsockoptInt(e.peer.fd, unix.SOL_SOCKET, unix.SO_SNDBUF, wideBuffer)
		}
	}
}
