package network

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/sys/sock"
)

// This file puts the gate between the plugin and the two kinds of server whose requests hold names: the user's proxy,
// and the name server over TCP.

// diversion is the gate's connection to such a server, until the plugin's socket is connected to the gate.
type diversion struct {
	server *held
	to     netip.AddrPort
	until  time.Time // see divertWait
}

func (s *socket) endDiversion() {
	if s.diversion != nil {
		s.diversion.server.close()
		s.diversion = nil
	}
}

// divert connects the gate to the server, and the plugin's socket to the gate. serve gets both connections, which are
// closed when it returns.
func (g *gate) divert(r *request, to netip.AddrPort, serve func(tid uint32, client, server *net.TCPConn)) error {
	s := r.socket
	if s.diversion == nil || s.diversion.to != to { // a signal may have ended an earlier connect
		s.endDiversion()
		server, err := g.budget.socket(s.family, unix.SOCK_STREAM|unix.SOCK_NONBLOCK, 0)
		if err != nil {
			return err
		}
		s.diversion = &diversion{server, to, time.Now().Add(divertWait)}
		if err := r.to.use(unix.SYS_CONNECT, server.fd); err != nil && !errors.Is(err, unix.EINPROGRESS) {
			s.endDiversion()
			return err
		}
	}
	server := s.diversion.server
	state := []unix.PollFd{{Fd: int32(server.fd), Events: unix.POLLOUT}}
	_, _ = unix.Poll(state, 0)
	if state[0].Revents == 0 && time.Now().Before(s.diversion.until) {
		if err := g.watch(s, server.fd, unix.EPOLLOUT); err != nil {
			return err
		}
		return g.wait(r, s.diversion.until, func() error { return g.divert(r, to, serve) })
	}
	defer s.endDiversion()
	if errno, _ := unix.GetsockoptInt(server.fd, unix.SOL_SOCKET, unix.SO_ERROR); errno != 0 {
		return unix.Errno(errno)
	}
	client, err := g.budget.socket(s.family, unix.SOCK_STREAM, 0) // it listens first
	if err != nil {
		return err
	}
	front, blocks, err := connectOverLoopback(s, client, to.Addr().Is4())
	if err == nil {
		err = cmp.Or(client.toConn(), server.toConn())
	}
	if err != nil {
		client.close()
		return err
	}
	s.diversion = nil
	go func() {
		defer client.close()
		defer server.close()
		serve(r.tid, client.conn, server.conn)
	}()
	if blocks {
		return g.dial(r, front)
	}
	return g.settle(r, front, false, unix.EINPROGRESS)
}

// connectOverLoopback turns a new socket of the gate's into the other end of a connection from s. It returns the
// address to which s is being connected, and whether the plugin's own call would block.
func connectOverLoopback(s *socket, ours *held, isIPv4 bool) (front address, blocks bool, err error) {
	ip := netip.IPv6Loopback()
	if isIPv4 { // a random one, or closed connections would use up the ports
		ip = netip.AddrFrom4([4]byte{127, 83, byte(rand.N(256)), byte(rand.N(256))})
	}
	timeout := unix.NsecToTimeval(int64(loopbackTimeout))
	err = cmp.Or(internetAddress(s.family, netip.AddrPortFrom(ip, 0)).use(unix.SYS_BIND, ours.fd),
		unix.Listen(ours.fd, 1), unix.SetsockoptTimeval(ours.fd, unix.SOL_SOCKET, unix.SO_RCVTIMEO, &timeout))
	if err != nil {
		return nil, false, fmt.Errorf("its supervisor can't listen on loopback (%w)", err)
	}
	front = addressOf(unix.SYS_GETSOCKNAME, ours.fd)
	if blocks, err = s.connect(front); err != nil && !errors.Is(err, unix.EINPROGRESS) {
		return nil, false, err
	}
	accepted, _, err := unix.Accept4(ours.fd, unix.SOCK_CLOEXEC)
	if err != nil {
		return nil, false, fmt.Errorf("its supervisor can't accept a connection on loopback (%w)", err)
	}
	sock.Close(ours.fd)
	ours.fd = accepted
	if !slices.Equal(addressOf(unix.SYS_GETPEERNAME, ours.fd), addressOf(unix.SYS_GETSOCKNAME, s.fd)) {
		return nil, false, errors.New("its supervisor can't accept a connection on loopback (another process was quicker)")
	}
	return front, blocks, nil
}
