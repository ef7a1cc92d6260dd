package network

import (
	"encoding/binary"
	"fmt"
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/sys/proc"
)

// This file closes the copies of the sockets that the plugin has closed. No event tells of that, so the gate looks:
// each sweepInterval, when the budget runs low, and when a copy holds a port that the plugin wants.

// sweep drops each copy whose socket none of the plugin's processes has.
func (g *gate) sweep() {
	defer func() { g.afterSweep = g.budget.used.Load() }()
	var missing []*socket
	for _, s := range g.copies {
		if isInCall := s.waiting != nil && s.waiting.isWaiting(); !isInCall && !s.isInPlace() {
			missing = append(missing, s)
		}
	}
	if len(missing) == 0 {
		return
	}
	holders, err := g.holders()
	if err != nil {
		return
	}
	for _, s := range missing {
		if moved, isHeld := holders[s.inode]; isHeld {
			s.place = moved
			continue
		}
		if !s.aimed && s.kind == unix.SOCK_STREAM {
			g.ownPorts[s.port()] = true // a helper may be about to listen there
		}
		g.drop(s)
	}
}

// makeRoom keeps closed sockets from filling the budget: it sweeps once half the room that the last sweep left is used.
// It is called before each call, so that no sweep takes a socket away while the gate works on it.
func (g *gate) makeRoom() {
	if g.budget.used.Load()+maxPerCall > (g.afterSweep+g.budget.limit)/2 {
		g.sweep()
	}
}

// freePort is called before the plugin binds a port, or connects to one on this machine. Programs find a free port by
// binding a socket and closing it, and the gate's copy of that socket must not hold the port.
func (g *gate) freePort(port uint16) {
	for _, s := range g.copies {
		if port != 0 && s.port() == port && !s.isInPlace() {
			g.sweep()
			return
		}
	}
}

// portAt returns the port of the address at this place in a thread's memory.
func portAt(tid int, at uint64) uint16 {
	return binary.BigEndian.Uint16(proc.MemoryOf(tid).Fill(make([]byte, 2), at+2))
}

// holders returns a place for each socket that the plugin's processes have.
func (g *gate) holders() (map[inode]place, error) {
	holders := map[inode]place{}
	for _, pid := range g.Processes() {
		entries, err := os.ReadDir(proc.Dir(pid) + "/fd")
		if isShortage(err) {
			return nil, wrapShortage(err)
		}
		for _, entry := range entries {
			fd, _ := strconv.Atoi(entry.Name())
			p := place{pid, int32(fd)}
			target, _ := os.Readlink(p.path()) // stat could hang on a file's server
			var found inode
			if _, err := fmt.Sscanf(target, "socket:[%d]", &found); err == nil {
				holders[found] = p
			}
		}
	}
	return holders, nil
}
