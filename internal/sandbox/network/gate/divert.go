package gate

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/sys/sock"
)

// This file puts the gate between the plugin and the two kinds of server whose requests hold names: the user's proxy,
// and the name server over TCP.

// divert connects the gate to the server, and the plugin's socket to the gate. serve gets both connections.
func (g *gate) divert(r *request, to netip.AddrPort, serve func(tid uint32, client, server *net.TCPConn)) error {
	s := r.socket
	if s.server < 0 || s.divertedTo != to { // a signal may have ended an earlier connect
		g.closeServer(s)
		if err := g.dialServer(r); err != nil {
			return err
		}
		s.divertedTo, s.divertedAt = to, time.Now()
	}
	state := []unix.PollFd{{Fd: int32(s.server), Events: unix.POLLOUT}}
	_, _ = unix.Poll(state, 0)
	if until := s.divertedAt.Add(divertWait); state[0].Revents == 0 && time.Now().Before(until) {
		if err := g.watch(s, s.server, unix.EPOLLOUT); err != nil {
			return err
		}
		return g.wait(r, until, func() error { return g.divert(r, to, serve) })
	}
	defer g.closeServer(s)
	if errno, _ := unix.GetsockoptInt(s.server, unix.SOL_SOCKET, unix.SO_ERROR); errno != 0 {
		return unix.Errno(errno)
	}
	listener, front, err := listenOnLoopback(s.family, to.Addr().Is4())
	if err != nil {
		return fmt.Errorf("its supervisor can't listen on loopback (%w)", err)
	}
	defer sock.Close(listener)
	blocks, result := s.connect(front)
	if !errors.Is(result, unix.EINPROGRESS) && result != nil {
		return result
	}
	client, err := acceptFrom(listener, s)
	if err != nil {
		return fmt.Errorf("its supervisor can't accept a connection on loopback (%w)", err)
	}
	server, err := asConn(s.server)
	s.server = -1
	if err != nil {
		_ = client.Close()
		g.budget.give(2)
		return blame(err)
	}
	go func() {
		defer g.budget.give(2)
		serve(r.tid, client, server)
	}()
	if blocks {
		return g.dial(r, front)
	}
	return g.settle(r, front, false, result)
}

// dialServer begins the gate's own connection. It reserves a descriptor for the plugin's side too.
func (g *gate) dialServer(r *request) error {
	if err := g.reserve(2); err != nil {
		return err
	}
	s := r.socket
	fd, err := unix.Socket(s.family, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil || s.fd < 0 { // another thread has closed the socket, and reserve has seen that
		sock.Close(fd)
		g.budget.give(2)
		return blame(cmp.Or[error](err, unix.EBADF))
	}
	s.server = fd
	if err := r.to.use(unix.SYS_CONNECT, fd); err != nil && !errors.Is(err, unix.EINPROGRESS) {
		g.closeServer(s)
		return err
	}
	return nil
}

func (g *gate) closeServer(s *socket) {
	if s.server >= 0 {
		sock.Close(s.server)
		s.server = -1
		g.budget.give(2)
	}
}

// listenOnLoopback returns a listener for one connection, and its address for a socket of this family. An IPv4 address
// is random, or closed connections would use up the ports.
func listenOnLoopback(family int, isIPv4 bool) (fd int, front address, err error) {
	ip := netip.IPv6Loopback()
	if isIPv4 {
		ip = netip.AddrFrom4([4]byte{127, 83, byte(rand.N(256)), byte(rand.N(256))})
	}
	if fd, err = unix.Socket(family, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0); err != nil {
		return -1, nil, err
	}
	timeout := unix.NsecToTimeval(int64(loopbackTimeout))
	err = cmp.Or(internetAddress(family, netip.AddrPortFrom(ip, 0)).use(unix.SYS_BIND, fd), unix.Listen(fd, 1),
		unix.SetsockoptTimeval(fd, unix.SOL_SOCKET, unix.SO_RCVTIMEO, &timeout))
	if err != nil {
		sock.Close(fd)
		return -1, nil, err
	}
	return fd, addressOf(unix.SYS_GETSOCKNAME, fd), nil
}

func acceptFrom(listener int, s *socket) (*net.TCPConn, error) {
	fd, _, err := unix.Accept4(listener, unix.SOCK_CLOEXEC)
	if err != nil {
		return nil, err
	} else if !slices.Equal(addressOf(unix.SYS_GETPEERNAME, fd), addressOf(unix.SYS_GETSOCKNAME, s.fd)) {
		sock.Close(fd)
		return nil, errors.New("another process was quicker")
	}
	return asConn(fd)
}

// asConn takes over a TCP socket.
func asConn(fd int) (*net.TCPConn, error) {
	file := os.NewFile(uintptr(fd), "socket")
	defer func() { _ = file.Close() }()
	conn, err := net.FileConn(file)
	if err != nil {
		return nil, err
	}
	return conn.(*net.TCPConn), nil
}
