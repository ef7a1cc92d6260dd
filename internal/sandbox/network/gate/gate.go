// Package gate answers the connect calls of a plugin under confine.InstallGate's
// filter. For an allowed destination it connects a socket of its own, and puts that
// in the plugin's descriptor. The plugin's own connect runs only in an audit.
package gate

import (
	"cmp"
	"errors"
	"time"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/sandbox/network/destination"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/network/proxy"
	"github.com/plugin-shim/plugin-shim/internal/sys/sock"
)

// Attempt is a destination that a plugin asked for.
type Attempt struct {
	What    string // the entry that would allow it. No entry allows an abstract socket, "@name".
	Allowed bool
	Direct  bool // not through the proxy
}

// Config says what a plugin may reach.
type Config struct {
	Lists   destination.Lists // without any, the gate only observes
	Offline bool              // only socket files are left
	// Any socket below OwnDir is open, and so are go-plugin's in HostDir. Both are real paths.
	OwnDir, HostDir string
	MaySocket       func(realPath string) bool // it can refuse a listed socket file
	ProxyEnv        []string                   // the proxy variables that the plugin would have had
	// Report is called before the plugin gets its answer, from any goroutine.
	Report func(Attempt)
}

type gate struct {
	Config
	proxy *proxy.Proxy
}

// errProceed lets the plugin's own call run.
var errProceed = errors.New("the call proceeds")

// Serve answers calls until no process has the filter any more, and closes listener.
func Serve(listener int, cfg Config) error {
	defer sock.Close(listener)
	p, err := proxy.Start(cfg.Lists, cfg.ProxyEnv, func(what string, allowed bool) { cfg.Report(Attempt{What: what, Allowed: allowed}) })
	if err != nil {
		return err
	}
	waiter, err := sock.NewWaiter()
	if err != nil {
		return err
	}
	defer waiter.Close()
	// From Linux 6.6, the caller and the gate can take turns on one processor.
	_ = unix.IoctlSetInt(listener, unix.SECCOMP_IOCTL_NOTIF_SET_FLAGS, unix.SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP)
	g := &gate{cfg, p}
	for {
		if err := waiter.Wait(listener, unix.EPOLLIN); err != nil {
			return err
		}
		state := []unix.PollFd{{Fd: int32(listener), Events: unix.POLLIN}}
		_, _ = unix.Poll(state, 0)
		if state[0].Revents&unix.POLLHUP != 0 {
			return nil
		} else if state[0].Revents&unix.POLLIN == 0 {
			continue
		}
		c := &call{listener: listener, observed: len(cfg.Lists) == 0}
		_, err := ioctl(listener, unix.SECCOMP_IOCTL_NOTIF_RECV, c)
		if err == nil {
			go g.serve(c)
		} else if !errors.Is(err, unix.EINTR) && !errors.Is(err, unix.ENOENT) { // ENOENT: the caller has left
			return err
		}
	}
}

func (g *gate) serve(c *call) {
	var value int
	var err error
	switch c.number {
	case unix.SYS_SOCKET:
		value, err = giveMuteUDP(c)
	case unix.SYS_CONNECT:
		err = g.connect(c)
	default:
		err = g.bindOrSend(c)
	}
	errno := unix.ECONNABORTED
	switch {
	case c.observed, errors.Is(err, errProceed):
		c.answer(0, 0, unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE)
	case err == nil:
		c.answer(value, 0, 0)
	default:
		errors.As(err, &errno)
		c.answer(0, errno, 0)
	}
	if c.forProxy != nil {
		g.proxy.Serve(c.forProxy)
	}
}

func (g *gate) connect(c *call) error {
	r, err := c.read()
	if errors.Is(err, unix.EACCES) || errors.Is(err, unix.EPERM) {
		return g.judge(destination.Hidden, false)
	} else if err != nil {
		return err
	}
	switch r.protocol {
	case "TCP", "TCPv6":
		return g.connectTCP(r)
	case "UDP", "UDPv6":
		return g.connectUDP(r)
	case "UNIX-STREAM", "UNIX": // the second name is for kernels before 5.15
		return g.connectUnix(r)
	}
	return unix.EOPNOTSUPP
}

// judge reports an attempt. It returns nil if the gate is to make the connection.
func (g *gate) judge(what string, allowed bool) error {
	g.Report(Attempt{What: what, Allowed: allowed, Direct: true})
	if !allowed {
		return unix.EACCES
	}
	return nil
}

// judgeNetwork is judge for all but a unix socket.
func (g *gate) judgeNetwork(what string) error {
	allowed := g.Lists.Allows(what)
	if allowed && g.Offline {
		return unix.ENETUNREACH // no entry would help, so this is not reported
	}
	return g.judge(what, allowed)
}

// replace puts a new socket in the caller's descriptor, once prepare has connected it or begun to.
func (r *request) replace(family, kind int, prepare func(fd int) error) error {
	if r.observed {
		return errProceed
	}
	fd, err := unix.Socket(family, kind|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer sock.Close(fd)
	result := prepare(fd)
	if result == nil || errors.Is(result, unix.EINPROGRESS) {
		_, err = r.give(fd, r.flags)
	}
	return cmp.Or(err, result)
}

// dial connects fd. If the caller's socket blocks, dial waits, without holding a thread.
func (r *request) dial(fd int, to unix.Sockaddr) error {
	for {
		err := unix.Connect(fd, to)
		switch {
		case err == nil || r.flags&unix.O_NONBLOCK != 0:
			return err
		case errors.Is(err, unix.EAGAIN) && r.waiting():
			time.Sleep(10 * time.Millisecond) // no event tells of room in a unix socket's backlog
		case errors.Is(err, unix.EINPROGRESS):
			waiter, err := sock.NewWaiter()
			if err != nil {
				return err
			}
			_ = waiter.Wait(fd, unix.EPOLLOUT) // the next connect returns the result
			waiter.Close()
		default:
			return err
		}
	}
}
