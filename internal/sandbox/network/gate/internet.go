package gate

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"reflect"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/sandbox/network/destination"
	"github.com/plugin-shim/plugin-shim/internal/sys/sock"
)

// target returns the address that r asks for, if its socket can have such a one.
func (r *request) target() (to netip.AddrPort, ok bool) {
	var ip netip.Addr
	switch {
	case r.family == unix.AF_INET && len(r.address) >= 6:
		ip = netip.AddrFrom4([4]byte(r.address[2:]))
	case r.family == unix.AF_INET6 && r.domain() == unix.AF_INET6 && len(r.address) >= 22:
		ip = netip.AddrFrom16([16]byte(r.address[6:])).Unmap()
	default:
		return to, false
	}
	return netip.AddrPortFrom(ip, binary.BigEndian.Uint16(r.address)), true
}

func (r *request) domain() int {
	if strings.HasSuffix(r.protocol, "v6") {
		return unix.AF_INET6
	}
	return unix.AF_INET
}

func (r *request) sockaddr(to netip.AddrPort) unix.Sockaddr {
	if r.domain() == unix.AF_INET6 {
		return &unix.SockaddrInet6{Addr: to.Addr().As16(), Port: int(to.Port())}
	}
	return &unix.SockaddrInet4{Addr: to.Addr().As4(), Port: int(to.Port())}
}

// connectedMode is the file mode that marks a TCP socket as one that the gate has
// connected. Some clients call connect again to learn the result.
const connectedMode = 0o700

func (g *gate) connectTCP(r *request) error {
	to, ok := r.target()
	if !ok {
		return unix.EAFNOSUPPORT
	} else if info, err := os.Stat(r.proc("fd")); err == nil && info.Mode().Perm() == connectedMode {
		r.observed = false
		return unix.EISCONN
	}
	connect := func(fd int) error { return r.dial(fd, r.sockaddr(to)) }
	var err error
	switch {
	case to.String() == destination.ProxyAddress && !g.Offline:
		r.observed, connect = false, func(fd int) error { return r.leadToProxy(fd) }
	case to.Port() == 0, g.isOtherLocalhost(to):
		err = unix.ECONNREFUSED // as if nothing listened there, so this is not reported
	default:
		err = g.judgeNetwork(to.String())
	}
	if err != nil {
		return err
	}
	return r.replace(r.domain(), unix.SOCK_STREAM, func(fd int) error {
		_ = unix.Fchmod(fd, connectedMode)
		// The caller's options are lost with its socket. Most clients set this one.
		_ = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1)
		return connect(fd)
	})
}

// isOtherLocalhost reports whether to is the unlisted one of localhost's two addresses.
// A client that is given the name tries both.
func (g *gate) isOtherLocalhost(to netip.AddrPort) bool {
	listed := func(host string) bool { return g.Lists.Allows(fmt.Sprint(host, ":", to.Port())) }
	return destination.IsLocalhost(to.Addr()) && !g.Lists.Allows(to.String()) && (listed("127.0.0.1") || listed("[::1]"))
}

// leadToProxy connects fd to the proxy, through a listener that lasts for this one
// connection. Its address is random, or closed connections would use up the ports.
func (r *request) leadToProxy(fd int) error {
	config := net.ListenConfig{KeepAlive: -1}
	config.SetMultipathTCP(false)
	ip := netip.AddrFrom4([4]byte{127, 83, byte(rand.N(256)), byte(rand.N(256))})
	l, err := config.Listen(context.Background(), "tcp4", ip.String()+":0")
	if err != nil {
		return err
	}
	listener := l.(*net.TCPListener)
	defer func() { _ = listener.Close() }()
	result := r.dial(fd, r.sockaddr(listener.Addr().(*net.TCPAddr).AddrPort()))
	if result != nil && !errors.Is(result, unix.EINPROGRESS) {
		return result
	}
	_ = listener.SetDeadline(time.Now().Add(5 * time.Second)) // a firewall may drop even these packets
	conn, err := listener.AcceptTCP()
	if err != nil {
		return err
	}
	ours, _ := unix.Getsockname(fd)
	if !reflect.DeepEqual(ours, r.sockaddr(conn.RemoteAddr().(*net.TCPAddr).AddrPort())) {
		_ = conn.Close() // another process was quicker
		return unix.ECONNREFUSED
	}
	r.forProxy = conn
	return result
}

// connectUDP succeeds even without "*", on a socket that can't send: programs
// connect a UDP socket just to learn their own address.
func (g *gate) connectUDP(r *request) error {
	to, ok := r.target()
	if !ok && r.family != unix.AF_UNSPEC {
		return unix.EAFNOSUPPORT
	} else if isNameServer(to) {
		if err := g.judgeNetwork(destination.Anywhere); err != nil {
			return err
		}
	}
	return r.replace(r.domain(), unix.SOCK_DGRAM, func(fd int) error {
		if g.Offline || !g.Lists.Allows(destination.Anywhere) {
			if err := mute(fd); err != nil {
				return err
			}
		}
		if r.family == unix.AF_UNSPEC { // asks to disconnect
			return nil
		}
		return unix.Connect(fd, r.sockaddr(to))
	})
}

// bindOrSend refuses UDP without a connect, as musl's resolver uses it, which would
// otherwise wait for a reply. The socket can't send anyway, so this check need not be proof against threads.
func (g *gate) bindOrSend(c *call) error {
	if !strings.HasPrefix(c.protocol(), "UDP") {
		return errProceed
	}
	return g.judgeNetwork(destination.Anywhere)
}

// isNameServer can't go by the port alone: Go picks its routes with port 53.
func isNameServer(to netip.AddrPort) bool {
	if to.Port() != 53 {
		return false
	}
	settings, _ := os.ReadFile("/etc/resolv.conf")
	return slices.Contains(strings.Fields(string(settings)), to.Addr().String())
}

// giveMuteUDP answers a call of socket. After an error, a resolver would not go on
// to the connect that shows what it wants.
func giveMuteUDP(c *call) (int, error) {
	fd, err := unix.Socket(int(int32(c.args[0])), unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return 0, err
	}
	defer sock.Close(fd)
	if err := mute(fd); err != nil {
		return 0, err
	}
	return c.give(fd, int(c.args[1]))
}

// mute makes every send on a UDP socket fail with EPIPE, for good. Linux does so
// even when it returns ENOTCONN.
func mute(fd int) error {
	if err := unix.Shutdown(fd, unix.SHUT_WR); !errors.Is(err, unix.ENOTCONN) {
		return err
	}
	return nil
}
