package intercept

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// pins keeps the tracer and the children that it steps on one processor. They
// only take turns, up to 130 times for a child of a Go program, and waking
// another processor for each turn costs more than the turn itself. Where skip.go
// does not work, an apply of 200 provisioners takes half as long again without this.
type pins struct {
	count    int
	own, one unix.CPUSet
}

func (p *pins) pin(t *task) {
	var its unix.CPUSet
	if err := unix.SchedGetaffinity(t.tid, &its); err != nil || its.Count() < 2 {
		return
	}
	if p.count == 0 {
		var cpu uint32
		_, _, errno := unix.RawSyscall(unix.SYS_GETCPU, uintptr(unsafe.Pointer(&cpu)), 0, 0)
		if err := unix.SchedGetaffinity(0, &p.own); err != nil || errno != 0 {
			return
		}
		p.one.Zero()
		p.one.Set(int(cpu))
		if err := unix.SchedSetaffinity(0, &p.one); err != nil {
			return
		}
	}
	p.count++
	t.affinity = &its
	_ = unix.SchedSetaffinity(t.tid, &p.one)
}

// unpin gives a task its own affinity back.
func (p *pins) unpin(t *task) {
	if t.affinity != nil {
		_ = unix.SchedSetaffinity(t.tid, t.affinity)
		t.affinity = nil
		p.release()
	}
}

func (p *pins) release() {
	p.count--
	if p.count == 0 {
		_ = unix.SchedSetaffinity(0, &p.own)
	}
}

// showsAffinity reports whether a system call reads, sets or passes on the
// caller's affinity.
func showsAffinity(number uint64) bool {
	return number == unix.SYS_SCHED_GETAFFINITY || number == unix.SYS_SCHED_SETAFFINITY || number == unix.SYS_CLONE ||
		number == unix.SYS_CLONE3
}
