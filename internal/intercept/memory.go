package intercept

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/environ"
)

const (
	wordSize = 8
	// entryPrefix is as much of a variable as is read: enough for its name and
	// for a mark's value.
	entryPrefix = 96
	maxList     = 1 << 20 // more pointers than execve accepts
	atExecFn    = 31      // linux/auxvec.h
)

// memory reads a stopped tracee with ptrace alone, which works without /proc.
// After an error it reads zeros.
type memory struct {
	tid int
	err error
}

func (m *memory) word(at uint64) uint64 {
	var word [wordSize]byte
	if m.err == nil {
		_, m.err = unix.PtracePeekData(m.tid, uintptr(at), word[:])
	}
	return binary.NativeEndian.Uint64(word[:])
}

// list reads words up to a zero.
func (m *memory) list(at uint64) (words []uint64) {
	for ; at != 0 && len(words) < maxList; at += wordSize {
		word := m.word(at)
		if word == 0 {
			break
		}
		words = append(words, word)
	}
	return words
}

// text reads a C string, or limit bytes of it. Aligned reads never stray into
// the next page.
func (m *memory) text(at uint64, limit int) string {
	var text []byte
	for skip := at % wordSize; len(text) < limit; at, skip = at-skip+wordSize, 0 {
		part, _, ended := bytes.Cut(binary.NativeEndian.AppendUint64(nil, m.word(at-skip))[skip:], []byte{0})
		if text = append(text, part...); ended {
			break
		}
	}
	return string(text[:min(len(text), limit)])
}

// environment is a tracee's variables.
type environment struct {
	envp   []uint64
	env    []string // the start of each
	tmpDir string
}

func (m *memory) environment(at uint64) environment {
	e := environment{envp: m.list(at)}
	for _, pointer := range e.envp {
		e.env = append(e.env, m.text(pointer, entryPrefix))
		if strings.HasPrefix(e.env[len(e.env)-1], "TMPDIR=") {
			e.tmpDir = m.text(pointer+uint64(len("TMPDIR=")), unix.PathMax)
		}
	}
	return e
}

func (e environment) marks() []string {
	return slices.DeleteFunc(slices.Clone(e.env), func(entry string) bool { return !slices.Contains(markKeys, environ.Key(entry)) })
}

// call is the arguments of an execve or execveat.
type call struct {
	path, argv0 string
	argv1       string // its start
	argv        []uint64
	environment
}

func readCall(tid int, r *registers) (c call, err error) {
	m, first := memory{tid: tid}, 0
	if r.number() == unix.SYS_EXECVEAT {
		first = 1
	}
	c.path = m.text(r.argument(first), unix.PathMax)
	if dir := int32(r.argument(0)); first == 1 && dir != unix.AT_FDCWD && !strings.HasPrefix(c.path, "/") {
		c.path = strings.TrimSuffix(fmt.Sprintf("/proc/self/fd/%d/%s", dir, c.path), "/")
	}
	if c.argv = m.list(r.argument(first + 1)); len(c.argv) > 0 {
		c.argv0 = m.text(c.argv[0], unix.PathMax)
	}
	if len(c.argv) > 1 {
		c.argv1 = m.text(c.argv[1], entryPrefix)
	}
	c.environment = m.environment(r.argument(first + 2))
	return c, m.err
}

// readImage reads the stack of a program that is about to run its first
// instruction: argc, argv, envp and the auxiliary vector. The path is the one
// that was executed, so for a script it is not the interpreter's.
func readImage(tid int) (path string, marks []string, err error) {
	r, err := readRegisters(tid)
	if err != nil {
		return "", nil, err
	}
	m := memory{tid: tid}
	envp := r.stack() + (m.word(r.stack())+2)*wordSize
	env := m.environment(envp)
	for aux := envp + uint64(len(env.envp)+1)*wordSize; m.word(aux) != 0; aux += 2 * wordSize {
		if m.word(aux) == atExecFn {
			path = m.text(m.word(aux+wordSize), unix.PathMax)
		}
	}
	return path, env.marks(), m.err
}
