package relay

import (
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A relay starts small and quick to respond. This file trades some of that for
// throughput, only while bytes flow in bulk.

const (
	// A splice of bulkSize fills a default pipe.
	bulkSize = 64 << 10

	// A wide send buffer lets the relay run ahead of the reader. Only maxWide
	// flows get one, to bound the kernel memory that stalled peers can pin.
	wideBuffer = 4 << 20
	maxWide    = 8

	// Once streakSize bytes have passed with no splice as small as messageSize,
	// nobody is waiting for a reply.
	streakSize  = 4 << 20
	messageSize = 1 << 10
)

// pace adapts to a splice of n bytes from e.
func (l *loop) pace(e *end, n int) {
	if n <= messageSize {
		l.endStreak()
		return
	}
	if n >= bulkSize {
		l.pipes.grow(e.pipe)
		if !e.wide && l.wide < maxWide {
			e.wide = true
			l.wide++
			// The kernel lowers the size to net.core.wmem_max.
			_ = unix.SetsockoptInt(e.peer.fd, unix.SOL_SOCKET, unix.SO_SNDBUF, wideBuffer)
		}
	}
	if l.streak < streakSize {
		l.streak += n
		if l.streak >= streakSize {
			l.startBatch()
		}
	}
}

// startBatch keeps each wake-up of the relay from preempting the writer, so
// that it finds more to move at a time. A policy that the user chose stays.
func (l *loop) startBatch() {
	runtime.LockOSThread()
	policy, _, _ := unix.RawSyscall(unix.SYS_SCHED_GETSCHEDULER, 0, 0, 0)
	if policy == unix.SCHED_NORMAL {
		l.batch = setPolicy(unix.SCHED_BATCH)
	}
	if !l.batch {
		runtime.UnlockOSThread()
	}
}

func (l *loop) endStreak() {
	if l.batch {
		setPolicy(unix.SCHED_NORMAL)
		runtime.UnlockOSThread()
	}
	l.streak, l.batch = 0, false
}

// setPolicy changes the calling thread, and leaves its nice value alone.
func setPolicy(policy uintptr) bool {
	var priority int32
	_, _, errno := unix.RawSyscall(unix.SYS_SCHED_SETSCHEDULER, 0, policy, uintptr(unsafe.Pointer(&priority)))
	return errno == 0
}

// rest undoes the batch scheduling and the enlarged pipe, once the relay is idle.
func (l *loop) rest() {
	l.endStreak()
	l.pipes.shrink()
}
