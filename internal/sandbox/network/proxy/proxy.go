// Package proxy is the HTTP proxy through which one plugin reaches the names that
// its lists allow. It never opens TLS. It parses with net/textproto, because
// net/http would add 1.2 MiB to the binary.
package proxy

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/sandbox/network/destination"
	"github.com/plugin-shim/plugin-shim/relay"
)

const (
	maxHead    = 64 << 10         // bytes in the head of a request or a response
	maxWaiting = 4096             // connections that have not reached their server yet
	patience   = 30 * time.Second // for a request's head, and again for reaching the server
)

// Proxy serves the connections that it is handed, until the process ends. It has no listener.
type Proxy struct {
	lists   destination.Lists
	env     []string
	report  func(what string, allowed bool)
	relay   *relay.Relay
	waiting atomic.Int32
}

// Start returns a proxy that goes on through the proxies that env names. It calls
// report before the client gets an answer, with the entry that allows or would allow it.
func Start(lists destination.Lists, env []string, report func(what string, allowed bool)) (*Proxy, error) {
	r, err := relay.Start(relay.Config{Listener: -1})
	return &Proxy{lists: lists, env: env, report: report, relay: r}, err
}

// refusal is an error with its HTTP status. Any other error gives 502.
type refusal struct{ status, reason string }

func (r refusal) Error() string { return r.reason }

var errMalformed = refusal{"400 Bad Request", "the request is malformed, or its head is over 64 KiB"}

// Serve serves one request, and takes over conn.
func (p *Proxy) Serve(conn *net.TCPConn) {
	client := newPeer(conn)
	defer client.close()
	r, server, err := p.open(client)
	if err == nil {
		defer server.close()
		if r.method == "CONNECT" {
			p.tunnel(client, server)
		} else {
			err = p.forward(r, client, server)
		}
	}
	if err != nil {
		answer := refusal{"502 Bad Gateway", err.Error()}
		errors.As(err, &answer)
		// Many clients show only the status line of a failed CONNECT.
		_, _ = fmt.Fprintf(conn, "HTTP/1.1 %s (shim: %s)\r\nConnection: close\r\n\r\nshim: %[2]s\n", answer.status, answer.reason)
		// Closing with a body unread would reset the connection, and lose the answer.
		_ = conn.CloseWrite()
		_ = conn.SetDeadline(time.Now().Add(time.Second))
		_, _ = io.Copy(io.Discard, conn)
	}
}

// open reads a request, checks it, and connects to its server.
func (p *Proxy) open(client *peer) (*request, *peer, error) {
	defer p.waiting.Add(-1)
	if p.waiting.Add(1) > maxWaiting {
		return nil, nil, refusal{"503 Service Unavailable", "too many connections are waiting"}
	}
	r, err := readRequest(client)
	if err != nil {
		return nil, nil, err
	}
	if err := p.judge(r.to, p.lists.Allows(r.to)); err != nil {
		return nil, nil, err
	}
	r.via, err = upstream(p.env, r)
	if err != nil {
		return nil, nil, err
	}
	connect := p.dial
	if r.via != nil {
		connect = dialUpstream
	}
	server, err := connect(r)
	return r, server, err
}

func (p *Proxy) judge(what string, allowed bool) error {
	p.report(what, allowed)
	if !allowed {
		return refusal{"403 Forbidden", "the policy's connect does not list " + what}
	}
	return nil
}

// dial checks each address of a name just as it is about to be dialled.
func (p *Proxy) dial(r *request) (*peer, error) {
	var tried atomic.Bool
	var skipped atomic.Pointer[string]
	dialer := net.Dialer{Timeout: patience}
	dialer.Control = func(_, address string, _ syscall.RawConn) error {
		if to, err := netip.ParseAddrPort(address); err != nil || destination.Guarded(to.Addr()) && !p.lists.Allows(address) {
			skipped.Store(&address)
			return unix.EACCES
		}
		tried.Store(true)
		return nil
	}
	conn, err := dialer.Dial("tcp", r.to)
	if err != nil && !tried.Load() && skipped.Load() != nil {
		return nil, p.judge(*skipped.Load(), false)
	} else if err != nil {
		return nil, err
	}
	if to := conn.RemoteAddr().(*net.TCPAddr).AddrPort(); destination.Guarded(to.Addr()) && to.String() != r.to {
		p.report(to.String(), true) // a list needs this entry besides the name
	}
	return newPeer(conn.(*net.TCPConn)), nil
}

func (p *Proxy) tunnel(client, server *peer) {
	_, _ = io.WriteString(client.conn, "HTTP/1.1 200 OK\r\n\r\n")
	client.flushTo(server)
	p.carry(client, server, false)
}

// forward passes on one plain request and its response. Whatever else the client
// sends is dropped, since it may be a request for another host.
func (p *Proxy) forward(r *request, client, server *peer) error {
	sent := make(chan struct{})
	go func() {
		defer close(sent)
		if err := r.send(server.conn, client); err == nil {
			_, _ = client.Peek(1) // some servers take an early end of input for a client that has left
		}
		_ = server.conn.CloseWrite()
		_, _ = io.Copy(io.Discard, client.Reader)
	}()
	for interim := true; interim; {
		line, header, err := server.readHead()
		if err != nil {
			return fmt.Errorf("%s sent no valid response", r.to)
		}
		if interim = strings.HasPrefix(status(line), "1"); !interim {
			header.Set("Connection", "close")
			header.Del("Proxy-Connection")
		}
		_ = writeHead(client.conn, line, header)
	}
	p.carry(client, server, true)
	<-sent
	return nil
}

// carry gives the relay copies of both sockets. Without those, the connection just ends.
// io.Copy would splice too, but through pipes of 1 MiB that use up the user's quota.
func (p *Proxy) carry(client, server *peer, repliesOnly bool) {
	server.flushTo(client)
	a, b := client.duplicate(), server.duplicate()
	if a < 0 || b < 0 {
		_, _ = unix.Close(max(a, b)), client.conn.Close()
		return
	}
	p.relay.Carry(a, b, repliesOnly)
}
