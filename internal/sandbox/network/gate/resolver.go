package gate

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"os"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/sandbox/denial"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/network/destination"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/network/names"
	"github.com/plugin-shim/plugin-shim/internal/sys/sock"
	"github.com/plugin-shim/plugin-shim/internal/sys/tracee"
)

// This file carries the plugin's DNS questions to package names. A UDP socket that is aimed at a name server is
// replaced by one end of a socket pair, since the gate could not see what is written to it. See also watchesWrites.

var sentUDP = denial.Use{
	Kind: denial.Connect, What: destination.Anywhere, Refused: true, Note: "it sent UDP, which only that entry allows",
}

// resolver is the gate's end of such a pair.
type resolver struct {
	file   *os.File
	tid    uint32                  // of the thread that has made the socket
	local  address                 // that the UDP socket had
	server atomic.Pointer[address] // at which it was last aimed
}

// resolvers are found by the inode of the plugin's end.
type resolvers struct {
	mu  sync.Mutex
	all map[inode]*resolver
}

func (rs *resolvers) find(id inode) *resolver {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	return rs.all[id]
}

// set removes a resolver if it is given nil.
func (rs *resolvers) set(id inode, r *resolver) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	if r == nil {
		delete(rs.all, id)
	} else {
		rs.all[id] = r
	}
}

func (rs *resolvers) isEmpty() bool {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	return len(rs.all) == 0
}

// openResolver replaces the UDP socket of a call.
func (g *gate) openResolver(c *call, s *socket, server address) (*resolver, error) {
	if _, err := s.connect(server); err != nil { // there may be no route
		return nil, err
	}
	flags, err := descriptorFlags(int(c.tid), c.place().fd)
	if err != nil {
		return nil, blame(err)
	}
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, blame(err)
	}
	ours, theirs := pair[0], pair[1]
	defer sock.Close(theirs)
	_ = unix.SetNonblock(theirs, flags&unix.O_NONBLOCK != 0)
	if timeout, err := unix.GetsockoptTimeval(s.fd, unix.SOL_SOCKET, unix.SO_RCVTIMEO); err == nil {
		_ = unix.SetsockoptTimeval(theirs, unix.SOL_SOCKET, unix.SO_RCVTIMEO, timeout)
	}
	if _, err := c.give(theirs, unix.SECCOMP_ADDFD_FLAG_SETFD, flags); err != nil {
		sock.Close(ours)
		return nil, err
	}
	r := &resolver{file: os.NewFile(uintptr(ours), "resolver"), tid: c.tid, local: addressOf(unix.SYS_GETSOCKNAME, s.fd)}
	r.server.Store(&server)
	g.budget.held.Add(1) // in the place of the copy
	g.drop(s)
	id := inodeOf(theirs)
	g.resolvers.set(id, r)
	go func() {
		buffer := make([]byte, names.MaxDatagram)
		for n, err := r.file.Read(buffer); err == nil; n, err = r.file.Read(buffer) {
			g.ask(r, slices.Clone(buffer[:n]))
		}
		g.resolvers.set(id, nil)
		_ = r.file.Close()
		g.budget.give(1)
	}()
	return r, nil
}

// aimResolver points a resolver at a name server. It can reach nothing else, and stays as it is for another address.
func (g *gate) aimResolver(r *resolver, to address) error {
	isServer, err := g.isServer(to)
	if isServer {
		r.server.Store(&to)
	}
	return err
}

func (g *gate) isServer(a address) (bool, error) {
	to, _ := a.internet()
	isServer, err := g.book.IsServer(to)
	return isServer, blame(err)
}

// sendTo sees UDP that is used without connect, as musl's resolver uses it. Without "*" the socket can't send anyway,
// so this need not be proof against other threads.
func (g *gate) sendTo(c *call) error {
	id, _, _ := c.place().stat()
	r, s := g.resolvers.find(id), g.copies[id]
	if r == nil && (s == nil || s.kind != unix.SOCK_DGRAM) {
		return errProceed
	}
	to, err := c.readAddress(4)
	if err != nil {
		return err
	}
	isServer, err := g.isServer(to)
	switch {
	case err != nil:
		return err
	case !isServer && !g.Lists.Allows(destination.Anywhere):
		return denied(sentUDP)
	case !isServer && r != nil:
		return errors.New("the plugin has used one UDP socket for both DNS and something else")
	case !isServer:
		g.allow(c.tid, destination.Anywhere)
		return errProceed
	case c.args[2] > names.MaxDatagram:
		return unix.EMSGSIZE
	}
	query, err := c.read(c.args[1], int(c.args[2]))
	if err == nil && r == nil {
		r, err = g.openResolver(c, s, to)
	}
	if err == nil {
		err = g.reserve(1)
	}
	if err != nil {
		return err
	}
	r.server.Store(&to)
	go g.answerDatagram(r, query, to, false)
	c.value = int64(len(query))
	return nil
}

// ask is for a datagram that was written to a connected socket. Past the budget, it holds up the later ones.
func (g *gate) ask(r *resolver, query []byte) {
	server := *r.server.Load()
	isServer, err := g.isServer(server)
	if err == nil && !isServer {
		g.reportAndWait(r.tid, sentUDP)
		return
	}
	if err == nil {
		err = g.budget.take(1)
	}
	if err == nil {
		go g.answerDatagram(r, query, server, true)
		return
	}
	g.reportAndWait(r.tid, unknown(err))
	r.send(names.Failure(query))
}

// answerDatagram gives a descriptor back to the budget. Only a connected socket learns that a server is down.
func (g *gate) answerDatagram(r *resolver, query []byte, server address, isConnected bool) {
	defer g.budget.give(1)
	answer, err := g.answerQuestion(r.tid, query, func(query []byte) ([]byte, error) { return exchange(server, query) })
	if isServers := errors.As(err, new(*net.OpError)); !isServers || isConnected && !os.IsTimeout(err) {
		r.send(answer)
	}
}

// send drops an answer for which the plugin has no room, as UDP does.
func (r *resolver) send(answer []byte) {
	if conn, err := r.file.SyscallConn(); err == nil && answer != nil {
		_ = conn.Control(func(fd uintptr) { _ = unix.Send(int(fd), answer, unix.MSG_NOSIGNAL) })
	}
}

// answerQuestion reports a denial, and a failure that is not the name server's.
func (g *gate) answerQuestion(tid uint32, query []byte, exchange names.Exchange) ([]byte, error) {
	var serversErr error
	answer, err := g.book.Answer(query, func(query []byte) (answer []byte, err error) {
		answer, serversErr = exchange(query)
		return answer, serversErr
	}, func(entry string, allowed bool) {
		use := denial.Use{Kind: denial.Connect, What: entry, Refused: !allowed}
		if entry == destination.Anywhere {
			use.Note = "it sent the name server something other than a question about a host's name"
		}
		g.reportAndWait(tid, use)
	})
	if err != nil && (serversErr == nil || isShortage(err)) {
		g.reportAndWait(tid, unknown(blame(err)))
	}
	return answer, err
}

func exchange(server address, query []byte) ([]byte, error) {
	to, _ := server.internet()
	remote := net.UDPAddrFromAddrPort(to)
	if to.Addr().IsLinkLocalUnicast() && to.Addr().Is6() && len(server) >= unix.SizeofSockaddrInet6 {
		remote.Zone = strconv.Itoa(int(binary.NativeEndian.Uint32(server[24:])))
	}
	conn, err := net.DialUDP("udp", nil, remote)
	if err != nil {
		return nil, err
	}
	defer func() { _ = conn.Close() }()
	_ = conn.SetDeadline(time.Now().Add(questionTimeout))
	_, err = conn.Write(query)
	for answer, n := make([]byte, names.MaxDatagram), 0; err == nil; {
		n, err = conn.Read(answer)
		if n >= 2 && bytes.HasPrefix(query, answer[:2]) { // it has the question's id
			return answer[:n], nil
		}
	}
	return nil, err
}

// serveQuestions serves DNS over TCP, where each message follows its length.
func (g *gate) serveQuestions(tid uint32, client, server *net.TCPConn) {
	defer func() { _, _ = client.Close(), server.Close() }()
	for query, err := readMessage(client); err == nil; query, err = readMessage(client) {
		answer, err := g.answerQuestion(tid, query, func(query []byte) ([]byte, error) {
			_ = server.SetDeadline(time.Now().Add(questionTimeout))
			if err := writeMessage(server, query); err != nil {
				return nil, err
			}
			return readMessage(server)
		})
		if err != nil || answer == nil || writeMessage(client, answer) != nil {
			return
		}
	}
}

func readMessage(r io.Reader) ([]byte, error) {
	var size uint16
	if err := binary.Read(r, binary.BigEndian, &size); err != nil {
		return nil, err
	}
	message := make([]byte, size)
	_, err := io.ReadFull(r, message)
	return message, err
}

func writeMessage(w io.Writer, message []byte) error {
	_, err := w.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(message))), message...))
	return err
}

// tellAddress answers getsockname, recvfrom and recvmsg, so that a resolver's socket has the addresses of a UDP
// socket. musl and c-ares check those.
func (g *gate) tellAddress(c *call) error {
	if g.resolvers.isEmpty() {
		return errProceed
	}
	id, _, _ := c.place().stat()
	r := g.resolvers.find(id)
	if r == nil {
		return errProceed
	}
	// The kernel writes no sender for a socket pair, so the one that is written here before the call stays.
	told, result := *r.server.Load(), errProceed
	memory := tracee.MemoryOf(int(c.tid))
	at, sizeAt := c.args[4], c.args[5]
	switch c.number {
	case unix.SYS_GETSOCKNAME:
		told, result, at, sizeAt = r.local, nil, c.args[1], c.args[2]
	case unix.SYS_RECVMSG: // struct msghdr starts with the address and its size
		at, sizeAt = memory.Word(c.args[1]), c.args[1]+tracee.WordSize
	}
	room := int(binary.NativeEndian.Uint32(memory.Fill(make([]byte, 4), sizeAt)))
	if at == 0 || room == 0 || !c.isWaiting() || tracee.Write(int(c.tid), at, told[:min(room, len(told))]) != nil {
		return errProceed
	}
	if result == nil {
		_ = tracee.Write(int(c.tid), sizeAt, binary.NativeEndian.AppendUint32(nil, uint32(len(told))))
	}
	return result
}
