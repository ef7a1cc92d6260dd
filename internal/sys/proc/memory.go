package proc

import (
	"bytes"
	"encoding/binary"
	"errors"
	"strings"

	"golang.org/x/sys/unix"
)

// WordSize is the size of a pointer in a 64-bit process.
const WordSize = 8

const (
	// blockSize divides every page size, so a block is mapped whole or not at all.
	blockSize = 4096
	// execve accepts no longer list, and no longer string.
	maxList, maxText = 1 << 20, 4 << 20
)

// Memory reads the memory of a thread that is stopped, or waits in a system call. It needs
// no /proc. After an error it reads zeros.
type Memory struct {
	Err error

	tid   int
	last  uint64 // the address of the last byte in block; 0 before the first read
	block [blockSize]byte
}

// MemoryOf returns a thread's Memory.
func MemoryOf(tid int) *Memory { return &Memory{tid: tid} }

// Reset makes m a thread's Memory afresh. That saves allocating a block for each call.
func (m *Memory) Reset(tid int) *Memory {
	m.Err, m.tid, m.last = nil, tid, 0
	return m
}

// From returns the bytes from an address to the end of its block. They are valid until the next read.
func (m *Memory) From(at uint64) []byte {
	start, last := at&^(blockSize-1), at|(blockSize-1)
	if m.last != last && m.Err == nil {
		m.last, m.Err = last, transfer(m.tid, start, m.block[:], unix.ProcessVMReadv, unix.PtracePeekData)
	}
	if m.Err != nil {
		clear(m.block[:])
	}
	return m.block[at-start:]
}

// WriteMemory changes the memory of a stopped tracee.
func WriteMemory(tid int, at uint64, data []byte) error {
	return transfer(tid, at, data, unix.ProcessVMWritev, unix.PtracePokeData)
}

// transfer copies data in one call, or else word by word, as a seccomp profile may allow only ptrace.
func transfer(tid int, at uint64, data []byte,
	whole func(int, []unix.Iovec, []unix.RemoteIovec, uint) (int, error),
	byWords func(int, uintptr, []byte) (int, error),
) error {
	local := unix.Iovec{Base: &data[0]}
	local.SetLen(len(data))
	n, wholeErr := whole(tid, []unix.Iovec{local}, []unix.RemoteIovec{{Base: uintptr(at), Len: len(data)}}, 0)
	if n == len(data) {
		return nil
	}
	if _, err := byWords(tid, uintptr(at), data); err != nil {
		return errors.Join(wholeErr, err)
	}
	return nil
}

// Fill reads as many bytes as data holds, and returns data.
func (m *Memory) Fill(data []byte, at uint64) []byte {
	for n := 0; n < len(data); {
		n += copy(data[n:], m.From(at+uint64(n)))
	}
	return data
}

// Word reads a pointer.
func (m *Memory) Word(at uint64) uint64 {
	return binary.NativeEndian.Uint64(m.Fill(make([]byte, WordSize), at))
}

// Text reads a C string.
func (m *Memory) Text(at uint64) string {
	var text strings.Builder
	for ended := false; !ended && text.Len() < maxText; {
		var part []byte
		part, _, ended = bytes.Cut(m.From(at+uint64(text.Len())), []byte{0})
		text.Write(part)
	}
	return text.String()
}

// Pointers reads a list that ends with a null pointer.
func (m *Memory) Pointers(at uint64) (list []uint64) {
	for ; at != 0 && len(list) < maxList; at += WordSize {
		pointer := m.Word(at)
		if pointer == 0 {
			break
		}
		list = append(list, pointer)
	}
	return list
}
