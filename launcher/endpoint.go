package launcher

import (
	"errors"
	"math/rand/v2"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/environ"
	"github.com/plugin-shim/plugin-shim/internal/shortdir"
	"github.com/plugin-shim/plugin-shim/internal/sock"
	"github.com/plugin-shim/plugin-shim/relay"
)

// endpoint is a plugin's socket and the way that the host reaches it. The zero
// value stands for none.
type endpoint struct {
	address string // what the host dials
	path    string // the plugin's socket
	pin     int    // an O_PATH descriptor of it, which outlasts its name; or 0
	group   int    // who may connect besides its owner
	relay   *relay.Relay
	files   []string // sockets to remove at the end
}

func (p *Plugin) newEndpoint(path string) *endpoint {
	e := &endpoint{address: path, path: path, group: sock.NoGroup}
	var st unix.Stat_t
	if pin, err := unix.Open(path, unix.O_PATH|unix.O_CLOEXEC, 0); err == nil {
		e.pin = pin
		_ = unix.Fstat(pin, &st)
	}
	// The plugin has looked the group up and given its socket to it.
	if environ.Get(p.env, environ.SocketGroup) != "" && st.Mode&0o020 != 0 {
		e.group = int(st.Gid)
		if p.tmp.private != nil {
			if err := p.tmp.private.Admit(e.group); err != nil {
				p.opts.Logger.Warn("the private directory stays closed to the socket's group", "error", err)
			}
		}
	}

	if st.Mode&unix.S_IFMT == unix.S_IFSOCK && shortdir.IsPluginSocket(filepath.Base(path)) {
		p.shelter(e)
		e.files = append(e.files, e.path)
	}
	for _, transport := range map[Transport][]Transport{Abstract: {Abstract, Path}, Path: {Path}}[p.opts.Transport] {
		err := p.startRelay(e, transport)
		if err == nil {
			break
		}
		p.opts.Logger.Warn("can't use a transport", "transport", transport, "error", err)
	}
	return e
}

// shelter moves a socket from the shared directory to the private one, where a
// sweep will find it if this process is killed.
func (p *Plugin) shelter(e *endpoint) {
	if p.opts.Transport == Direct || p.tmp.private == nil || p.tmp.shared == nil || filepath.Dir(e.path) != p.tmp.shared.Path {
		return
	}
	if moved := p.tmp.private.Path + "/" + filepath.Base(e.path); unix.Rename(e.path, moved) == nil {
		e.path, e.address = moved, moved
	}
}

func (p *Plugin) startRelay(e *endpoint, transport Transport) error {
	address := sock.AbstractName()
	if transport == Path {
		if p.tmp.sockets == "" {
			return errors.New("there is no directory for its socket")
		}
		// Named like the plugin's own, so that it is swept like them.
		address = p.tmp.sockets + "/plugin0" + strconv.Itoa(int(rand.Int32N(1e9)))
	}
	listener, err := sock.Listen(address, unix.SOCK_NONBLOCK)
	if err != nil {
		return err
	}
	if transport == Path {
		e.files = append(e.files, address)
		if e.group != sock.NoGroup {
			_ = unix.Chown(address, -1, e.group)
			_ = unix.Chmod(address, 0o660)
		}
	}
	e.relay, err = relay.Start(relay.Config{
		Listener:     listener,
		Dedicated:    p.opts.Dedicated,
		Admit:        func(conn int) error { return sock.CheckPeer(conn, e.group) },
		Connect:      e.connect,
		ServerClosed: p.awaitExplanation,
		Trouble:      func(err error) { p.opts.Logger.Warn("relay: " + err.Error()) },
	})
	if err == nil {
		e.address = address
	}
	return err
}

// connect prefers the pinned socket, which a temp cleaner can't take away. The
// name serves where there is no /proc, or if the plugin has bound it anew.
func (e *endpoint) connect(fd int) error {
	if e.pin != 0 {
		if err := sock.Connect(fd, "/proc/self/fd/"+strconv.Itoa(e.pin)); err == nil || errors.Is(err, unix.EAGAIN) {
			return err
		}
	}
	return sock.Connect(fd, e.path)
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
	if e.pin != 0 {
		_ = unix.Close(e.pin)
	}
	return stats
}
