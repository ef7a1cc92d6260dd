package gate

import (
	"bufio"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/sys/tracee"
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
	g.release(s, connected)
	return nil
}

// ownListener looks at a loopback port that the plugin has had. It reports whether only the plugin listens there now,
// or nobody does.
func (g *gate) ownListener(to netip.AddrPort) (isOwn, isUnused bool, err error) {
	if !g.ownPorts[to.Port()] || !to.Addr().IsLoopback() && !to.Addr().IsUnspecified() {
		return false, false, nil
	}
	const local, state, number, listening = 1, 3, 9, "0A" // the columns, and a state
	port := fmt.Sprintf(":%04X", to.Port())
	var listeners []string
	for _, table := range []string{"/proc/self/net/tcp", "/proc/self/net/tcp6"} {
		err := eachRow(table, func(row string) bool {
			columns := strings.Fields(row)
			if len(columns) <= number || columns[state] != listening {
				return false // listeners come first
			} else if strings.HasSuffix(columns[local], port) {
				listeners = append(listeners, columns[number])
			}
			return true
		})
		if err != nil {
			return false, false, err
		}
	}
	return g.holdsAll(listeners)
}

// ownAbstract is ownListener for an abstract name, which starts with '@'.
func (g *gate) ownAbstract(tid uint32, name string) (isOwn, isUnused bool, err error) {
	if strings.ContainsAny(name, "\r\n") {
		return false, false, nil // the table could not show it
	}
	const flags, number, listening = 3, 6, "00010000" // the columns, and a flag
	var listeners []string
	err = eachRow(tracee.Dir(int(tid))+"/net/unix", func(row string) bool {
		columns := strings.Fields(row)
		if strings.HasSuffix(row, " "+name) && len(columns) > number && columns[flags] == listening {
			listeners = append(listeners, columns[number])
		}
		return true
	})
	if err != nil {
		return false, false, err
	}
	return g.holdsAll(listeners)
}

// holdsAll takes the inodes of listeners.
func (g *gate) holdsAll(listeners []string) (isOwn, isUnused bool, err error) {
	if len(listeners) == 0 {
		return false, true, nil
	}
	holders, err := g.holders()
	return !slices.ContainsFunc(listeners, func(text string) bool {
		number, _ := strconv.ParseUint(text, 10, 32)
		_, isHeld := holders[inode(number)]
		return !isHeld
	}), false, err
}

// eachRow calls visit with the rows below a table's heading, until it returns false.
func eachRow(table string, visit func(row string) bool) error {
	file, err := os.Open(table)
	if errors.Is(err, fs.ErrNotExist) { // the kernel has no IPv6
		return nil
	} else if err != nil {
		return blame(err)
	}
	defer func() { _ = file.Close() }()
	rows := bufio.NewScanner(file)
	for more := rows.Scan(); more && rows.Scan(); {
		more = visit(rows.Text())
	}
	return blame(rows.Err())
}
