package network

import (
	"bufio"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/netip"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/sys/proc"
)

// This file finds the sockets on which the plugin itself listens. It may always connect to those.

func (g *gate) listen(c *call) error {
	id, _, _ := c.place().stat()
	s := g.copies[id]
	if s == nil || s.kind == unix.SOCK_DGRAM {
		return errProceed
	} else if s.family == unix.AF_UNIX { // clients are told which process has called listen
		g.release(s, connected)
		return errProceed
	} else if err := unix.Listen(s.fd, int(int32(c.args[1]))); err != nil {
		return err
	}
	g.ownPorts[s.port()] = true
	defer g.release(s, connected)
	return g.watchChanges(s, 0)
}

// ownServer is a finding that only the plugin listens at an address. It holds while the plugin's listeners stay in
// their places and go on listening. It also runs out, as another process could join them with SO_REUSEPORT.
type ownServer struct {
	listeners map[inode]place
	until     time.Time
}

func (o ownServer) holds() bool {
	for id, p := range o.listeners {
		if found, _, _ := p.stat(); found != id {
			return false
		}
	}
	return time.Now().Before(o.until)
}

func isLocal(to netip.AddrPort) bool { return to.Addr().IsLoopback() || to.Addr().IsUnspecified() }

// ownListener looks at a loopback port that the plugin has had. It returns a finding if only the plugin listens there
// now, or reports that nobody does.
func (g *gate) ownListener(to netip.AddrPort) (own *ownServer, isUnused bool, err error) {
	if !g.ownPorts[to.Port()] || !isLocal(to) {
		return nil, false, nil
	}
	g.noteChanges()
	if known := g.ownServers[to]; known.holds() {
		return &known, false, nil
	}
	maps.DeleteFunc(g.ownServers, func(_ netip.AddrPort, o ownServer) bool { return time.Now().After(o.until) })
	return g.findOwner(listenersOn(to.Port()))
}

// dialOwn keeps the finding once a connection shows that the plugin listens at this very address, which no other
// process can then take.
func (g *gate) dialOwn(r *request, to netip.AddrPort, own *ownServer) error {
	result := g.dial(r, r.to)
	if isConnected := r.socket.fd < 0 && !r.socket.borrowed; isConnected {
		g.ownServers[to] = *own
	}
	return result
}

// listener is a row of a table in /proc/net.
type listener struct {
	inode   string
	address string // in hexadecimal
}

// mayTake reports whether it may get the connections to one of localhost's addresses.
func (l listener) mayTake(localhost netip.Addr) bool {
	const anyOfBothFamilies = "00000000000000000000000000000000"
	return len(l.address) == localhost.BitLen()/4 || l.address == anyOfBothFamilies
}

func listenersOn(port uint16) (listeners []listener, err error) {
	const local, state, number, listening = 1, 3, 9, "0A" // the columns, and a state
	suffix := fmt.Sprintf(":%04X", port)
	for _, table := range []string{"/proc/self/net/tcp", "/proc/self/net/tcp6"} {
		err := eachRow(table, func(row string) bool {
			columns := strings.Fields(row)
			if len(columns) <= number || columns[state] != listening {
				return false // listeners come first
			} else if address, ok := strings.CutSuffix(columns[local], suffix); ok {
				listeners = append(listeners, listener{columns[number], address})
			}
			return true
		})
		if err != nil {
			return nil, err
		}
	}
	return listeners, nil
}

// ownAbstract is ownListener for an abstract name, which starts with '@'.
func (g *gate) ownAbstract(r *request, name string) (own *ownServer, isUnused bool, err error) {
	if strings.ContainsAny(name, "\r\n") {
		return nil, false, nil // the table could not show it
	}
	table := "/proc/self/net/unix" // of the namespace in which the socket was made
	if g.proceeds(r) || r.socket != nil && networkOf(r.socket.fd) != g.networkCookie && !r.socket.isUnixDatagram() {
		table = proc.Dir(int(r.tid)) + "/net/unix"
	}
	const flags, kind, number, listening, datagram = 3, 4, 6, "00010000", "0002" // the columns, a flag and a kind
	var listeners []listener
	err = eachRow(table, func(row string) bool {
		columns := strings.Fields(row)
		isNamed := strings.HasSuffix(row, " "+name) && len(columns) > number
		if isNamed && (columns[flags] == listening || columns[kind] == datagram) {
			listeners = append(listeners, listener{inode: columns[number]})
		}
		return true
	})
	return g.findOwner(listeners, err)
}

// networkOf returns the number of a socket's network namespace, or 0 on Linux 5.13. A socket stays in the namespace
// where it was made, wherever its thread goes.
func networkOf(fd int) uint64 {
	cookie, _ := unix.GetsockoptUint64(fd, unix.SOL_SOCKET, unix.SO_NETNS_COOKIE)
	return cookie
}

// findOwner takes the result of a search for listeners. own is nil unless the plugin has each of them.
func (g *gate) findOwner(listeners []listener, err error) (own *ownServer, isUnused bool, _ error) {
	if err != nil || len(listeners) == 0 {
		return nil, err == nil, err
	}
	holders, err := g.holders()
	own = &ownServer{listeners: map[inode]place{}, until: time.Now().Add(findingLife)}
	for _, l := range listeners {
		number, _ := strconv.ParseUint(l.inode, 10, 32)
		p, isHeld := holders[inode(number)]
		if !isHeld {
			return nil, false, err
		}
		own.listeners[inode(number)] = p
	}
	return own, false, nil
}

// eachRow calls visit with the rows below a table's heading, until it returns false.
func eachRow(table string, visit func(row string) bool) error {
	file, err := os.Open(table)
	if errors.Is(err, fs.ErrNotExist) { // the kernel has no IPv6
		return nil
	} else if err != nil {
		return wrapShortage(err)
	}
	defer func() { _ = file.Close() }()
	rows := bufio.NewScanner(file)
	for more := rows.Scan(); more && rows.Scan(); {
		more = visit(rows.Text())
	}
	return wrapShortage(rows.Err())
}
