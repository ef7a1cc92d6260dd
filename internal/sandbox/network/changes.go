package network

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/sandbox/policy"
)

// This file learns of two things that a plugin does without the gate: that a listener is shut down, and that a
// connected UDP socket sends. An edge-triggered epoll tells of both, and keeps no socket open.

func (g *gate) watchChanges(s *socket, events uint32) error {
	event := &unix.EpollEvent{Events: events | unix.EPOLLET, Fd: int32(s.inode)}
	if err := unix.EpollCtl(g.changes, unix.EPOLL_CTL_ADD, s.fd, event); err != nil && !errors.Is(err, unix.EEXIST) {
		return fmt.Errorf("its supervisor can't watch a socket (%w)", err)
	}
	return nil
}

// watchSends is for an audit, which leaves the plugin its socket. The kernel announces free space each time that a
// datagram has left, and once at the start.
func (g *gate) watchSends(s *socket) error {
	err := g.watchChanges(s, unix.EPOLLOUT)
	g.noteChanges()
	s.watched = true
	return err
}

func (g *gate) noteChanges() {
	var events [64]unix.EpollEvent
	for n := len(events); n == len(events); {
		n, _ = unix.EpollWait(g.changes, events[:], 0)
		for _, event := range events[:max(n, 0)] {
			if s := g.copies[inode(event.Fd)]; s == nil || s.kind != unix.SOCK_DGRAM {
				clear(g.ownServers)
			} else if s.watched {
				_ = unix.EpollCtl(g.changes, unix.EPOLL_CTL_DEL, s.fd, nil)
				s.watched = false
				g.allow(uint32(s.place.tid), policy.Anywhere)
			}
		}
	}
}
