package network

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"time"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/sandbox/denial"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/policy"
)

// This file carries the plugin's DNS questions to names.go, and to the name server.

var sentUDP = denial.Use{
	Kind: denial.Connect, What: policy.Anywhere, Refused: true, Note: "it sent UDP, which only that entry allows",
}

var errMixedUse = errors.New("the plugin has used one UDP socket for both DNS and something else")

func (g *gate) isServer(a address) (bool, error) {
	to, _ := a.internet()
	isServer, err := g.names.IsServer(to)
	return isServer, wrapShortage(err)
}

// sendUDP sees UDP that is used without connect, as musl's resolver uses it. Without "*" the socket can't send anyway,
// so this need not be proof against other threads.
func (g *gate) sendUDP(c *call, s *socket, m message, to address) error {
	isServer, err := g.isServer(to)
	switch {
	case err != nil:
		return err
	case !isServer && !g.Lists.Allows(policy.Anywhere):
		return denied(sentUDP)
	case !isServer && s.standIn != nil:
		return errMixedUse
	case !isServer:
		g.allow(c.tid, policy.Anywhere)
		return errProceed
	}
	query, err := m.read(maxDatagram)
	if err == nil {
		_, err = s.connect(to) // there may be no route
	}
	if err == nil {
		err = g.aimStandIn(c, s, to)
	}
	if err == nil {
		err = g.startQuestion(s.standIn, query, to, false)
	}
	if err != nil {
		return err
	}
	return m.sent(len(query))
}

// ask is for a datagram that was written to a connected socket. Past the budget, it holds up the later ones.
func (g *gate) ask(in *standIn, query []byte) {
	server := *in.peer.Load()
	isServer, err := g.isServer(server)
	switch {
	case err != nil:
	case isServer:
		err = g.startQuestion(in, query, server, true)
	case g.Lists.Allows(policy.Anywhere):
		err = errMixedUse
	default:
		g.reportAndWait(in.tid, sentUDP)
		return
	}
	if err != nil {
		g.reportAndWait(in.tid, unknown(err))
		put(in.ours, failedLookup(query))
	}
}

// startQuestion has a goroutine answer a question. Only a connected socket learns that a server is down.
func (g *gate) startQuestion(in *standIn, query []byte, server address, isConnected bool) error {
	if to, _ := server.internet(); to.Addr().Is4() {
		server = internetAddress(unix.AF_INET, to) // it may be written as an IPv6 address
	}
	conn, err := g.budget.socket(server.family(), unix.SOCK_DGRAM|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return err
	}
	go func() {
		defer conn.close()
		answer, err := g.answerQuestion(in.tid, query, func(q []byte) ([]byte, error) { return exchange(conn, server, q) })
		var errno unix.Errno
		if !errors.Is(err, errNameServer) {
			put(in.ours, answer)
		} else if isConnected && errors.As(err, &errno) { // a timeout is no errno
			in.fail(errno)
		}
	}()
	return nil
}

// answerQuestion reports a denial, and a failure that is not the name server's.
func (g *gate) answerQuestion(tid uint32, query []byte, exchange exchanger) ([]byte, error) {
	answer, err := g.names.Answer(query, exchange, func(entry string, allowed bool) {
		use := denial.Use{Kind: denial.Connect, What: entry, Refused: !allowed}
		if entry == policy.Anywhere {
			use.Note = "it sent the name server something other than a question about a host's name"
		}
		g.reportAndWait(tid, use)
	})
	if err != nil && (!errors.Is(err, errNameServer) || isShortage(err)) {
		g.reportAndWait(tid, unknown(wrapShortage(err)))
	}
	return answer, err
}

func exchange(conn *held, server address, query []byte) ([]byte, error) {
	if err := server.use(unix.SYS_CONNECT, conn.fd); err != nil {
		return nil, err
	}
	conn.toFile()
	_ = conn.file.SetDeadline(time.Now().Add(questionTimeout))
	_, err := conn.file.Write(query)
	for answer, n := make([]byte, maxDatagram), 0; err == nil || errors.Is(err, io.EOF); { // EOF: it was empty
		n, err = conn.file.Read(answer)
		if n >= 2 && bytes.HasPrefix(query, answer[:2]) { // it has the question's id
			return answer[:n], nil
		}
	}
	return nil, err
}

// serveQuestions serves DNS over TCP, where each message follows its length.
func (g *gate) serveQuestions(tid uint32, client, server *net.TCPConn) {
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
