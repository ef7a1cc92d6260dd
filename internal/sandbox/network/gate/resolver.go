package gate

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"os"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/sandbox/denial"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/network/destination"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/network/names"
)

// This file carries the plugin's DNS questions to package names, and to the name server.

var sentUDP = denial.Use{
	Kind: denial.Connect, What: destination.Anywhere, Refused: true, Note: "it sent UDP, which only that entry allows",
}

var errMixedUse = errors.New("the plugin has used one UDP socket for both DNS and something else")

func (g *gate) isServer(a address) (bool, error) {
	to, _ := a.internet()
	isServer, err := g.book.IsServer(to)
	return isServer, blame(err)
}

// sendUDP sees UDP that is used without connect, as musl's resolver uses it. Without "*" the socket can't send anyway,
// so this need not be proof against other threads.
func (g *gate) sendUDP(c *call, s *socket, m message, to address) error {
	isServer, err := g.isServer(to)
	switch {
	case err != nil:
		return err
	case !isServer && !g.Lists.Allows(destination.Anywhere):
		return denied(sentUDP)
	case !isServer && s.standIn != nil:
		return errMixedUse
	case !isServer:
		g.allow(c.tid, destination.Anywhere)
		return errProceed
	}
	query, err := m.read(names.MaxDatagram)
	if err == nil {
		_, err = s.connect(to) // there may be no route
	}
	if err == nil {
		err = g.aimStandIn(c, s, to)
	}
	if err != nil {
		return err
	}
	in := s.standIn
	if err := g.reserve(1); err != nil {
		return err
	}
	go g.answerDatagram(in, query, to, false)
	return m.sent(len(query))
}

// ask is for a datagram that was written to a connected socket. Past the budget, it holds up the later ones.
func (g *gate) ask(in *standIn, query []byte) {
	server := *in.peer.Load()
	isServer, err := g.isServer(server)
	switch {
	case err != nil:
	case isServer:
		err = g.budget.take(1)
	case g.Lists.Allows(destination.Anywhere):
		err = errMixedUse
	default:
		g.reportAndWait(in.tid, sentUDP)
		return
	}
	if err == nil {
		go g.answerDatagram(in, query, server, true)
		return
	}
	g.reportAndWait(in.tid, unknown(err))
	put(in.ours, names.Failure(query))
}

// answerDatagram gives a descriptor back to the budget. Only a connected socket learns that a server is down.
func (g *gate) answerDatagram(in *standIn, query []byte, server address, isConnected bool) {
	defer g.budget.give(1)
	answer, err := g.answerQuestion(in.tid, query, func(query []byte) ([]byte, error) { return exchange(server, query) })
	var errno unix.Errno
	if isServers := errors.As(err, new(*net.OpError)); !isServers {
		put(in.ours, answer)
	} else if isConnected && !os.IsTimeout(err) && errors.As(err, &errno) {
		in.fail(errno)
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
