package network

import (
	"encoding/binary"
	"errors"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/sandbox/policy"
	"github.com/plugin-shim/plugin-shim/internal/sys/sock"
)

// This file sees where datagrams are sent, and carries those for unix sockets. A confined plugin never has a unix
// datagram socket that can send: it would reach any socket file, as another thread can change an address after the
// check.

// send answers sendto, sendmsg and sendmmsg.
func (g *gate) send(c *call) error {
	m := c.message()
	if messageFlags(int(c.number), c.args)&unix.MSG_FASTOPEN != 0 && (g.Mode.Lists || g.Mode.Names) {
		return g.fastOpen(c, m)
	}
	to, err := c.readAddress(m.address, m.addressSize)
	if err != nil { // as a rule it has none
		return g.sendUnread(m)
	}
	id, mode, _ := c.place().stat()
	switch s := g.copies[id]; {
	case mode == connected, mode == connectedUntold: // it can send only to its peer, whatever the address
	case to.family() == unix.AF_UNIX && (s == nil || s.isUnixDatagram()):
		return g.connectUnix(&request{call: c, socket: s, to: to, sends: &m})
	case g.Mode.Names && s != nil && s.kind == unix.SOCK_DGRAM && !s.borrowed && !s.isUnixDatagram():
		return g.sendUDP(c, s, m, to)
	}
	return errProceed
}

// sendUnread is for a send whose address can't be read. Of a program that hides its memory, only the size of sendto's
// address shows. If that is an internet address's, the call would fail on a muted socket, and nobody would be told.
func (g *gate) sendUnread(m message) error {
	isInternet := m.addressSize == unix.SizeofSockaddrInet4 || m.addressSize == unix.SizeofSockaddrInet6
	if !isInternet || g.Offline || g.Lists.Allows(policy.Anywhere) {
		return errProceed
	} else if _, _, err := m.place().stat(); errors.Is(err, errHidden) {
		return errors.New("a program that forbids tracing has tried to send a datagram")
	}
	return errProceed
}

// datagramPair makes a pair that keeps the bounds of messages too, but can send only to itself.
func (g *gate) datagramPair(c *call) error {
	k, flags := kindOf(c), int(int32(c.args[1]))
	if !k.isDatagram() {
		return unix.ESOCKTNOSUPPORT
	}
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|flags&unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, k.protocol)
	if err != nil {
		return wrapShortage(err)
	}
	defer sock.Close(pair[:]...)
	var numbers []byte
	for _, fd := range pair {
		number, err := c.give(fd, 0, flags)
		if err != nil {
			return err
		}
		numbers = binary.NativeEndian.AppendUint32(numbers, uint32(number))
	}
	return c.write(c.args[3], numbers)
}

// carry reaches an allowed unix datagram socket from a socket of the gate's. It sends one datagram, or else all that
// the plugin goes on to write to the socket that it connects.
func (g *gate) carry(r *request, to address) error {
	isBound := r.socket != nil && len(addressOf(unix.SYS_GETSOCKNAME, r.socket.fd)) > 2
	if isBound || r.sends != nil && r.sends.hasControl {
		return errors.New("a unix datagram can't be passed on with its sender's name, or with descriptors or credentials")
	}
	server, err := g.budget.socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return err
	}
	if err := to.use(unix.SYS_CONNECT, server.fd); err != nil {
		server.close()
		return err
	}
	server.toFile()
	if r.sends != nil {
		return g.carryOne(r, server)
	}
	return g.carryAll(r, server)
}

// carryOne answers the call once the server has room. It takes over server.
func (g *gate) carryOne(r *request, server *held) error {
	data, err := r.sends.read(maxMessage)
	if err != nil {
		server.close()
		return err
	}
	go func() {
		defer server.close()
		var errno unix.Errno
		if _, err := server.file.Write(data); errors.As(err, &errno) {
			g.finish(r.call, errno)
		} else {
			g.finish(r.call, r.sends.sent(len(data)))
		}
	}()
	return errNoReply
}

// carryAll takes over server.
func (g *gate) carryAll(r *request, server *held) error {
	in, err := g.replace(r.call, r.socket)
	if err != nil {
		server.close()
		return err
	}
	in.theirs.close()
	g.drop(r.socket)
	go func() {
		defer server.close()
		in.pump(maxMessage, func(datagram []byte) {
			if _, err := server.file.Write(datagram); err != nil {
				in.fail(unix.ECONNREFUSED)
			}
		})
	}()
	return nil
}
