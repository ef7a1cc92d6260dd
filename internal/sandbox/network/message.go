package network

import (
	"encoding/binary"
	"errors"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/sys/proc"
)

// This file reads and fills the arguments of the calls that send and receive.

// The offsets in struct msghdr, and in struct mmsghdr, which starts with one.
const addressSizeAt, partsAt, countAt, controlSizeAt, flagsAt, sentAt = 8, 16, 24, 40, 48, 56

// message says where a call has its address and its data. Of sendmmsg, it is the first message.
type message struct {
	*call
	address     uint64
	addressSize int32
	parts       []part
	hasControl  bool
}

type part struct{ at, size uint64 }

func messageFlags(number int, args [6]uint64) int {
	if number == unix.SYS_SENDMSG || number == unix.SYS_RECVMSG {
		return int(int32(args[2]))
	}
	return int(int32(args[3]))
}

// message takes memory that it can't read for zeros.
func (c *call) message() message {
	m := message{call: c, address: c.args[4], addressSize: int32(c.args[5]), parts: []part{{c.args[1], c.args[2]}}}
	if c.number == unix.SYS_SENDTO || c.number == unix.SYS_RECVFROM {
		return m
	}
	memory, header := proc.MemoryOf(int(c.tid)), c.args[1]
	m.address, m.addressSize = memory.Word(header), int32(memory.Word(header+addressSizeAt))
	m.hasControl, m.parts = memory.Word(header+controlSizeAt) != 0, nil
	at, count := memory.Word(header+partsAt), min(memory.Word(header+countAt), maxParts)
	for ; count > 0; at, count = at+2*proc.WordSize, count-1 {
		m.parts = append(m.parts, part{memory.Word(at), memory.Word(at + proc.WordSize)})
	}
	return m
}

// read returns the data that is to be sent.
func (m message) read(limit int) (data []byte, err error) {
	for _, p := range m.parts {
		if p.size > uint64(limit-len(data)) {
			return nil, unix.EMSGSIZE
		}
		more, err := m.call.read(p.at, int(p.size))
		if err != nil {
			return nil, err
		}
		data = append(data, more...)
	}
	return data, nil
}

// sent sets the result of a send. A caller of sendmmsg then sends the other messages in a call of their own.
func (m message) sent(size int) error {
	if m.number != unix.SYS_SENDMMSG {
		m.value = int64(size)
		return nil
	}
	m.value = 1
	return m.writeNumber(m.args[1]+sentAt, size)
}

// received gives the caller a datagram and its sender.
func (m message) received(data []byte, sender address) (err error) {
	rest, sizeAt := data, m.args[5]
	for _, p := range m.parts {
		n := min(p.size, uint64(len(rest)))
		err, rest = errors.Join(err, m.write(p.at, rest[:n])), rest[n:]
	}
	if m.value = int64(len(data) - len(rest)); messageFlags(int(m.number), m.args)&unix.MSG_TRUNC != 0 {
		m.value = int64(len(data))
	}
	if m.number == unix.SYS_RECVMSG {
		sizeAt = m.args[1] + addressSizeAt
		err = errors.Join(err, m.write(m.args[1]+controlSizeAt, make([]byte, proc.WordSize)),
			m.writeNumber(m.args[1]+flagsAt, min(len(rest), 1)*unix.MSG_TRUNC))
	}
	if m.address != 0 {
		err = errors.Join(err, m.writeAddress(m.address, sizeAt, sender))
	}
	return err
}

// write changes the caller's memory.
func (c *call) write(at uint64, data []byte) error {
	if !c.isWaiting() {
		return errNoReply
	} else if len(data) > 0 && proc.WriteMemory(int(c.tid), at, data) != nil {
		return errors.New("the memory of a program that uses a datagram socket can't be written")
	}
	return nil
}

func (c *call) writeNumber(at uint64, number int) error {
	return c.write(at, binary.NativeEndian.AppendUint32(nil, uint32(number)))
}

// writeAddress cuts an address to the size at sizeAt, and puts its whole size there.
func (c *call) writeAddress(at, sizeAt uint64, a address) error {
	room, err := c.read(sizeAt, 4)
	if err == nil {
		err = c.write(at, a[:min(binary.NativeEndian.Uint32(room), uint32(len(a)))])
	}
	if err != nil {
		return err
	}
	return c.writeNumber(sizeAt, len(a))
}
