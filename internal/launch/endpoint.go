package launch

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/launch/options"
	"github.com/plugin-shim/plugin-shim/internal/launch/shortdir"
	"github.com/plugin-shim/plugin-shim/internal/sys/paths"
	"github.com/plugin-shim/plugin-shim/internal/sys/proc"
	"github.com/plugin-shim/plugin-shim/internal/sys/sock"
	"github.com/plugin-shim/plugin-shim/relay"
)

// endpoint is a plugin's socket and the way that the host reaches it.
type endpoint struct {
	address    string       // what the host dials
	path       string       // the plugin's socket
	pin        int          // an O_PATH descriptor of it, which outlasts its name; or -1
	onlyPinned bool         // connect only by pin, as a confined plugin could point the name anywhere
	group      int          // who may connect besides its owner
	server     atomic.Int32 // the process that listens, once it has been connected to
	relay      *relay.Relay
	files      []string // sockets to remove at the end

	carry    Carry // the sandbox's, which takes each connection over from the relay; or nil
	carrying sync.WaitGroup
	carried  atomic.Int64 // bytes
}

// newEndpoint relays the socket that a handshake names. The result has to be closed, also after an error.
func (p *Life) newEndpoint(line *Handshake) (*endpoint, error) {
	path := line.Address
	e := &endpoint{address: path, path: path, pin: -1, group: sock.NoGroup, onlyPinned: p.spec.Confined && proc.Works()}
	var st unix.Stat_t
	if pin, err := unix.Open(path, unix.O_PATH|unix.O_CLOEXEC, 0); err == nil {
		e.pin = pin
		_ = unix.Fstat(pin, &st)
	} else if e.onlyPinned {
		return e, fmt.Errorf("the socket that %s announced can't be opened: %w", p.spec.Name(), err)
	}
	carry, err := p.approve(line, e.realPath())
	if err != nil {
		return e, err
	}
	e.carry = carry
	// The plugin has looked the group up and given its socket to it.
	if p.spec.TmpRequest().Group && st.Mode&0o020 != 0 {
		e.group = int(st.Gid)
		if p.tmp.private != nil {
			if err := p.tmp.private.Admit(e.group); err != nil {
				p.spec.Logger.Warn("the private directory stays closed to the socket's group", "error", err)
			}
		}
	}

	isUsual := st.Mode&unix.S_IFMT == unix.S_IFSOCK && shortdir.IsPluginSocket(filepath.Base(path))
	if isUsual && (!p.spec.Confined || filepath.Dir(path) == p.tmp.sockets) {
		p.moveToPrivateDir(e)
		e.files = append(e.files, e.path)
	}
	if !p.spec.isRelayed() && carry == nil {
		return e, nil
	}
	switch err := p.startRelay(e); {
	case err != nil && carry != nil:
		return e, fmt.Errorf("%s needs a relay under its policy, and that can't be started: %w", p.spec.Name(), err)
	case err != nil:
		p.spec.Logger.Warn("can't relay, so the host connects to the plugin itself", "error", err)
	}
	return e, nil
}

func (e *endpoint) pinned() string { return "/proc/self/fd/" + strconv.Itoa(e.pin) }

// realPath returns where the plugin's socket is, without links, or "" if it is missing.
func (e *endpoint) realPath() string {
	if file, err := os.Readlink(e.pinned()); err == nil {
		return file
	}
	file, _ := paths.RealPath(e.path)
	return file
}

// moveToPrivateDir moves a socket from the shared directory to the private one, where a
// sweep will find it if this process is killed.
func (p *Life) moveToPrivateDir(e *endpoint) {
	if !p.spec.isRelayed() || p.tmp.private == nil || filepath.Dir(e.path) != p.tmp.shared {
		return
	}
	moved := p.tmp.private.Path + "/" + filepath.Base(e.path)
	if err := unix.Rename(e.path, moved); err == nil {
		e.path, e.address = moved, moved
	}
}

// listenAbstract makes the relay's socket before the plugin starts, so that the keeper and the watcher can have it
// too. They keep the name from other users, who could otherwise bind it after a plugin's death and get the host's next
// connection. If this fails, the relay listens on a path.
func (p *Life) listenAbstract() {
	address := sock.AbstractName()
	fd, err := sock.Listen(address, 0)
	if err != nil {
		p.spec.Logger.Warn("can't use a transport", "transport", options.Abstract, "error", err)
		return
	}
	p.listener = os.NewFile(uintptr(fd), address)
	_ = unix.SetNonblock(fd, true) // only now, or Go would poll it
}

// listen returns a socket for the relay to own.
func (p *Life) listen(e *endpoint) (address string, listener int, err error) {
	if p.listener != nil {
		listener, err = unix.FcntlInt(p.listener.Fd(), unix.F_DUPFD_CLOEXEC, 0)
		return p.listener.Name(), listener, err
	}
	if p.tmp.sockets == "" {
		return "", -1, errors.New("there is no directory for its socket")
	}
	// Named like the plugin's own, so that it is swept like them.
	address = p.tmp.sockets + "/plugin0" + strconv.Itoa(int(rand.Int32N(1e9)))
	listener, err = sock.Listen(address, unix.SOCK_NONBLOCK)
	if err != nil {
		return "", -1, err
	}
	e.files = append(e.files, address)
	if e.group != sock.NoGroup {
		_ = unix.Lchown(address, -1, e.group)
		_ = unix.Chmod(address, 0o660)
	}
	return address, listener, nil
}

func (p *Life) startRelay(e *endpoint) error {
	address, listener, err := p.listen(e)
	if err != nil {
		return err
	}
	config := relay.Config{
		Listener:      listener,
		Admit:         func(conn int) error { return sock.CheckPeer(conn, e.group) },
		Connect:       e.connect,
		BeforeRequest: p.beforeRequest,
		Greeting:      p.checkGreeting,
		Progress:      func(s relay.Stats) { p.spec.Reporter.Record(Usage{RelayedBytes: s.Spliced + s.Copied}) },
		ServerClosed:  func() { p.awaitExplanation(int(e.server.Load())) },
		Trouble:       func(err error) { p.spec.Logger.Warn("relay: " + err.Error()) },
	}
	if e.carry != nil {
		config.Divert = func(host, plugin int) { p.startCarrying(e, host, plugin) }
	}
	if e.relay, err = relay.Start(config); err == nil {
		e.address = address
	}
	return err
}

func (p *Life) beforeRequest() {
	p.restoreTmp()
	p.spec.Observer.Asked()
}

func (p *Life) checkGreeting(start []byte) {
	if refused := p.spec.Observer.Answered(start); refused {
		p.spec.Reporter.Record(Usage{Failed: true})
	}
}

// connect prefers the pinned socket, which a temp cleaner can't take away. The
// name serves where there is no /proc, or if the plugin has bound it anew.
func (e *endpoint) connect(fd int) (err error) {
	if e.pin >= 0 {
		err = sock.Connect(fd, e.pinned())
	}
	if e.pin < 0 || err != nil && !errors.Is(err, unix.EAGAIN) && !e.onlyPinned {
		err = sock.Connect(fd, e.path)
	}
	if peer, credErr := unix.GetsockoptUcred(fd, unix.SOL_SOCKET, unix.SO_PEERCRED); err == nil && credErr == nil {
		e.server.Store(peer.Pid)
	}
	return err
}

func (e *endpoint) removeFiles() {
	for _, file := range e.files {
		_ = unix.Unlink(file)
	}
}

func (e *endpoint) close() (stats relay.Stats) {
	if e.relay != nil {
		stats = e.relay.Close()
	}
	stats.Copied += e.carried.Load()
	sock.Close(e.pin)
	return stats
}
