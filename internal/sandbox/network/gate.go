// Package network enforces a rule's connect. Its gate answers the network calls of a plugin that is under
// confine.InstallGate's filter: start with Serve. names.go decides which DNS questions leave, and proxy.go checks
// requests to the user's own proxy. docs/isolation.md lists all that differs from running bare.
//
// The gate makes each socket that the plugin asks for, and keeps a copy. At connect it checks its own copy of the
// address, and connects its copy of the socket. So an allowed connection is the plugin's own socket, connected by the
// kernel to the real server. A confined plugin's own connect never runs: another thread could change the address or
// the descriptor after the check.
//
// One thread answers all calls, and never waits for a server or a held denial. gate.serve leads to each call's file:
//
//	socket                sockets.go, which keeps the copy (copies.go) until the plugin closes it (sweep.go)
//	connect               internet.go or files.go decides, and connect.go connects
//	listen                listeners.go, as a plugin may always reach itself
//	sending, receiving    datagrams.go, and for DNS resolver.go and standin.go
package network

import (
	"cmp"
	"errors"
	"net/netip"
	"os"
	"runtime"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/sandbox/confine"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/denial"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/policy"
	"github.com/plugin-shim/plugin-shim/internal/sys/sock"
)

// Reach says what a plugin may reach.
type Reach struct {
	Mode    confine.GateMode    // of the plugin's filter
	Lists   policy.ConnectLists // without any, it keeps its network
	Offline bool                // it has a network namespace of its own, or can make only unix sockets
	Audit   bool                // what is allowed is reported too
	Proxies Proxies

	// Any socket below OwnDir is open, and so are go-plugin's in HostDir. Both are real paths.
	OwnDir, HostDir string
	// MayWrite reports whether the rules that have no connect give the plugin a socket file.
	MayWrite func(realPath string) bool

	Processes func() []int // lists the plugin's
	Signals   *Signals
	// Handover calls give with the descriptor that is ready for a thread, and the flags with which it was asked for.
	Handover func(tid int, give func(fd, flags int) error) error
	// Report is called from any goroutine, before the plugin gets its answer. If it returns a channel, the answer
	// waits until that is closed.
	Report func(tid int, uses ...denial.Use) (release <-chan struct{})
}

type gate struct {
	Reach
	names  *knownNames
	budget budget

	// Serve's thread holds turn unless it waits for work. It guards the rest.
	turn          sync.Mutex
	copies        map[inode]*socket
	epoll         int // tells when a connection is made or has failed
	changes       int // another epoll: see changes.go
	ownPorts      map[uint16]bool
	ownServers    map[netip.AddrPort]ownServer
	idleUntil     map[netip.AddrPort]time.Time // see isIdleLocalhost
	canBorrow     bool
	network       string // the name of its own namespace
	networkCookie uint64 // of the same
	afterSweep    int64  // how much of the budget the last sweep has left in use
	nextSweep     time.Time
	nextRetry     time.Time // the earliest of any waiting connect; zero if there is none
}

// Serve answers calls until no process has the filter any more, and closes listener. It takes over its thread.
func Serve(listener int, cfg Reach) error {
	defer sock.Close(listener)
	// If a signal to this thread interrupted the handing over of a socket, the plugin would get descriptor 0.
	runtime.LockOSThread()
	var blocked unix.Sigset_t
	blocked.Val[0] = asynchronousSignals
	if err := unix.PthreadSigmask(unix.SIG_BLOCK, &blocked, nil); err != nil {
		return os.NewSyscallError("sigprocmask", err)
	}
	epoll, epollErr := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	changes, changesErr := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	defer sock.Close(epoll, changes)
	if err := cmp.Or(epollErr, changesErr); err != nil {
		return os.NewSyscallError("epoll_create", err)
	}
	g := &gate{
		Reach: cfg, names: newKnownNames(cfg.Lists, cfg.Proxies.Names()), epoll: epoll, changes: changes,
		copies: map[inode]*socket{}, ownPorts: map[uint16]bool{}, ownServers: map[netip.AddrPort]ownServer{},
		idleUntil: map[netip.AddrPort]time.Time{}, canBorrow: cfg.Mode.Enforces && canBorrow(),
	}
	g.budget.limit = descriptorLimit()
	g.network, _ = os.Readlink("/proc/thread-self/ns/net") // a kernel may have no such namespaces
	probe, err := sock.New(0)
	if err != nil {
		return err
	}
	g.networkCookie = networkOf(probe)
	sock.Close(probe)
	g.turn.Lock()
	defer g.turn.Unlock()
	defer func() {
		for _, s := range g.copies {
			g.drop(s)
		}
	}()
	g.Signals.start(g)
	// From Linux 6.6, the caller and the gate can take turns on one processor.
	_ = unix.IoctlSetInt(listener, unix.SECCOMP_IOCTL_NOTIF_SET_FLAGS, unix.SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP)
	return g.run(listener)
}

// asynchronousSignals is the mask of all standard signals but those for a fault of the thread itself.
const asynchronousSignals = 1<<31 - 1 - (1<<(unix.SIGSEGV-1) | 1<<(unix.SIGBUS-1) | 1<<(unix.SIGFPE-1))

func (g *gate) run(listener int) error {
	var state []unix.PollFd
	for _, fd := range []int{listener, g.epoll, g.changes} {
		state = append(state, unix.PollFd{Fd: int32(fd), Events: unix.POLLIN})
	}
	for {
		timeout := g.runTimers()
		g.turn.Unlock()
		_, err := unix.Poll(state, timeout)
		g.turn.Lock()
		if errors.Is(err, unix.EINTR) {
			continue
		} else if err != nil {
			return os.NewSyscallError("poll", err)
		}
		if state[1].Revents != 0 {
			g.finishConnects()
		}
		if state[2].Revents != 0 {
			g.noteChanges()
		}
		if state[0].Revents&unix.POLLHUP != 0 {
			return nil
		} else if state[0].Revents&unix.POLLIN == 0 {
			continue
		}
		c := &call{listener: listener}
		_, err = ioctl(listener, unix.SECCOMP_IOCTL_NOTIF_RECV, c)
		if err == nil {
			g.makeRoom()
			g.finish(c, g.serve(c))
		} else if !errors.Is(err, unix.ENOENT) { // ENOENT: the caller has left
			return os.NewSyscallError("ioctl", err)
		}
	}
}

// runTimers does what is due, and returns the milliseconds until more is, or -1.
func (g *gate) runTimers() int {
	if len(g.copies) == 0 {
		g.nextSweep = time.Time{}
		return -1
	}
	now := time.Now()
	if !g.nextRetry.IsZero() && !now.Before(g.nextRetry) {
		g.retryConnects(now)
	}
	if !now.Before(g.nextSweep) {
		if !g.nextSweep.IsZero() {
			g.sweep()
		}
		g.nextSweep = time.Now().Add(sweepInterval)
	}
	next := g.nextSweep
	if !g.nextRetry.IsZero() && g.nextRetry.Before(next) {
		next = g.nextRetry
	}
	return max(0, int(time.Until(next).Milliseconds())+1)
}

// serve returns the call's result: nil, an errno, one of the errors in answer.go, or a failure of the gate's own.
func (g *gate) serve(c *call) error {
	if !confine.IsNative(c.arch) {
		return g.refuse32Bit(c)
	}
	switch c.number {
	case unix.SYS_SOCKET:
		return g.socket(c)
	case unix.SYS_DUP:
		return g.handOver(c)
	case unix.SYS_KEYCTL, unix.SYS_ADD_KEY, unix.SYS_REQUEST_KEY:
		return g.useKeyring(c)
	case unix.SYS_CONNECT:
		return g.connect(c, c.args[1], int32(c.args[2]))
	case unix.SYS_SOCKETPAIR:
		return g.datagramPair(c)
	case unix.SYS_SETSOCKOPT:
		return g.outsideConnect(c, "setsockopt(routing)")
	case unix.SYS_BIND:
		g.freePort(portAt(int(c.tid), c.args[1]))
		return errProceed
	case unix.SYS_LISTEN:
		return g.listen(c)
	case unix.SYS_SENDTO, unix.SYS_SENDMSG, unix.SYS_SENDMMSG:
		return g.send(c)
	case unix.SYS_RECVFROM, unix.SYS_RECVMSG:
		return g.receive(c)
	}
	return g.tellAddress(c)
}
