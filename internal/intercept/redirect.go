package intercept

import (
	"encoding/binary"
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/sys/proc"
)

// A launch is redirected by changing the arguments of its execve. The new ones
// need memory in the tracee, and a vfork child has none to spare: it runs in
// its parent's. So the first child of each thread calls mmap in place of
// execve, and is then set back to call execve. The mapping stays in the parent
// for that thread's later children, which come one at a time.

type region struct{ address, size uint64 }

// minScratch costs only the pages that are touched.
const minScratch = 256 << 10

// redirect is called as t enters execve, with the registers r.
func (tr *tracer) redirect(t *task, r proc.Registers, e Exec, v Verdict) {
	encoded, _ := v.Redirect.encode(0, e.envp)
	size := uint64(len(encoded)) // the same at any address
	fail := func(err error) {
		if !errors.Is(err, unix.ESRCH) {
			tr.carryOut(t, v.Redirect.Failed(err))
		}
	}
	// call writes the new arguments and has t call execve with them.
	call := func(at uint64, set func(tid int, number uint64, args ...uint64) error) error {
		data, args := v.Redirect.encode(at, e.envp)
		if err := proc.WriteMemory(t.tid, at, data); err != nil {
			return err
		}
		return set(t.tid, unix.SYS_EXECVE, args[:]...)
	}
	if t.shared && t.parent.scratch.size >= size {
		if err := call(t.parent.scratch.address, r.Replace); err != nil {
			fail(err)
			return
		}
		tr.enterExec(t, v.Action)
		return
	}

	scratch := region{size: max(size, minScratch)}
	if err := r.Replace(t.tid, unix.SYS_MMAP, 0, scratch.size, unix.PROT_READ|unix.PROT_WRITE,
		unix.MAP_PRIVATE|unix.MAP_ANONYMOUS, ^uint64(0), 0); err != nil {
		fail(err)
		return
	}
	t.pending = func() { // as the mmap returns
		after, err := proc.ReadRegisters(t.tid)
		if result := after.Result(); err == nil && result < 0 {
			err = os.NewSyscallError("mmap", unix.Errno(-result))
		}
		scratch.address = uint64(after.Result())
		if err == nil {
			err = call(scratch.address, r.Again)
		}
		if err != nil {
			_ = r.Again(t.tid, r.Number())
			fail(err)
			return
		}
		if t.shared {
			t.parent.scratch = scratch
		}
		t.pending = func() { tr.enterExec(t, v.Action) }
		tr.resume(t, 0)
	}
	tr.resume(t, 0)
}

// encode lays out both lists and then the new strings for the address at, and
// returns execve's three arguments. kept are the variables that stay where they are.
func (to *Redirect) encode(at uint64, kept []uint64) (data []byte, args [3]uint64) {
	data = make([]byte, (len(to.Args)+len(to.Set)+len(kept)+2)*wordSize)
	place := func(text string) uint64 {
		address := at + uint64(len(data))
		data = append(append(data, text...), 0)
		return address
	}
	slot := 0
	list := func(pointer uint64) {
		binary.NativeEndian.PutUint64(data[slot:], pointer)
		slot += wordSize
	}
	for _, arg := range to.Args {
		list(place(arg))
	}
	list(0)
	envp := at + uint64(slot)
	for _, entry := range to.Set {
		list(place(entry))
	}
	for _, pointer := range kept {
		list(pointer)
	}
	path := place(to.Path)
	return data, [3]uint64{path, at, envp}
}
