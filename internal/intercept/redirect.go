package intercept

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/environ"
)

// A launch is redirected by changing the arguments of its execve. The new ones
// need memory in the tracee, and a vfork child has none to spare: it runs in
// its parent's. So the first child of each thread calls mmap in place of
// execve, and is then set back to call execve. The mapping stays in the parent
// for that thread's later children, which come one at a time.

type region struct{ address, size uint64 }

// minScratch costs only the pages that are touched.
const minScratch = 256 << 10

// rewrite is the new execve. Its lists hold new strings and old pointers.
type rewrite struct {
	saved   registers
	path    string
	command []string // the path to execute, and the start of its argv
	args    []uint64
	newEnv  []string
	oldEnv  []uint64
}

func (tr *tracer) redirect(t *task, r registers, c call) {
	if _, err := os.Lstat(tr.view(t, c.path)); errors.Is(err, os.ErrNotExist) && (tr.procWorks || strings.HasPrefix(c.path, "/")) {
		// Let it fail as it would: the caller may be searching PATH.
		t.isPlugin = true
		t.resume(0)
		return
	}
	t.isPlugin = false
	launch := Launch{Path: tr.stablePath(t, c.path), Argv0: c.argv0, TmpDir: c.tmpDir}
	to := tr.Redirect(launch)
	if _, err := os.Lstat(tr.view(t, to.Path)); err != nil {
		tr.giveUp(t, fmt.Errorf("%s does not exist where %s is started", to.Path, c.path))
		return
	}
	tr.Logger.Debug("redirecting a plugin", "path", c.path, "to", to.Argv)

	w := &rewrite{saved: r, path: c.path, command: slices.Concat([]string{to.Path}, to.Argv, []string{launch.Path}), newEnv: to.Env}
	if len(c.argv) > 0 {
		w.args = c.argv[1:]
	}
	for i, entry := range c.env {
		if !slices.ContainsFunc(to.Env, func(e string) bool { return environ.Key(e) == environ.Key(entry) }) {
			w.oldEnv = append(w.oldEnv, c.envp[i])
		}
	}

	data, _ := w.encode(0)
	if t.shared && t.parent.scratch.size >= uint64(len(data)) {
		tr.apply(t, w, t.parent.scratch.address, (*registers).replace)
		return
	}
	t.scratch.size = uint64(max(len(data), minScratch))
	if err := r.replace(t.tid, sysMmap, 0, t.scratch.size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS, ^uint64(0), 0); err != nil {
		tr.failRewrite(t, w, err)
		return
	}
	t.rewrite, t.steps = w, -1
	t.resume(0)
}

// finishRewrite runs as the mmap returns.
func (tr *tracer) finishRewrite(t *task) {
	w := t.rewrite
	t.rewrite = nil
	r, err := readRegisters(t.tid)
	if result := int64(r.result()); err == nil && result < 0 {
		err = os.NewSyscallError("mmap", unix.Errno(-result))
	}
	if err != nil {
		_ = w.saved.again(t.tid, w.saved.number())
		tr.failRewrite(t, w, err)
		return
	}
	t.scratch.address = r.result()
	if t.shared {
		t.parent.scratch = t.scratch
	}
	tr.apply(t, w, t.scratch.address, (*registers).again)
}

// apply writes the new arguments, has t call execve with them, and lets go.
func (tr *tracer) apply(t *task, w *rewrite, at uint64, call func(r *registers, tid int, number uint64, args ...uint64) error) {
	data, args := w.encode(at)
	_, err := unix.PtracePokeData(t.tid, uintptr(at), data)
	if err == nil {
		err = call(&w.saved, t.tid, unix.SYS_EXECVE, args[:]...)
	}
	if err != nil {
		tr.failRewrite(t, w, err)
		return
	}
	tr.detach(t)
}

func (tr *tracer) failRewrite(t *task, w *rewrite, err error) {
	if !errors.Is(err, unix.ESRCH) {
		tr.giveUp(t, fmt.Errorf("the launch of %s can't be redirected (%w)", w.path, err))
	}
}

// encode lays out the strings and both lists for the address at, and returns
// execve's three arguments.
func (w *rewrite) encode(at uint64) (data []byte, args [3]uint64) {
	place := func(texts []string) (pointers []uint64) {
		for _, text := range texts {
			pointers = append(pointers, at+uint64(len(data)))
			data = append(append(data, text...), 0)
		}
		return pointers
	}
	argv := append(place(w.command), w.args...)
	envp := slices.Concat(w.oldEnv, place(w.newEnv))
	data = append(data, make([]byte, -len(data)&(wordSize-1))...)
	args[0] = argv[0]
	for i, list := range [][]uint64{argv[1:], envp} {
		args[1+i] = at + uint64(len(data))
		for _, pointer := range append(list, 0) {
			data = binary.NativeEndian.AppendUint64(data, pointer)
		}
	}
	return data, args
}
