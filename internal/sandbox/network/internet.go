package network

import (
	"net"
	"net/netip"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/sandbox/denial"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/policy"
)

// This file decides on connections to addresses.

func (g *gate) connectInternet(r *request) error {
	to, ok := r.to.internet()
	switch {
	case r.to.family() == unix.AF_UNSPEC, !g.Mode.Lists && !g.Mode.Names: // the first asks to disconnect
		return g.dial(r, r.to)
	case r.to.family() == unix.AF_UNIX, r.to.family() == unix.AF_INET6 && r.socket.family != unix.AF_INET6:
		return unix.EAFNOSUPPORT
	case !ok, r.to.family() != r.socket.family && r.socket.kind != unix.SOCK_DGRAM:
		return unix.EINVAL
	case g.Offline && (to.Addr().IsLoopback() || r.socket.kind == unix.SOCK_DGRAM):
		return g.dial(r, r.to) // in its own namespace
	}
	isServer, err := g.names.IsServer(to)
	isServer = isServer && !r.socket.borrowed // the gate would reach it from another network namespace
	switch {
	case err != nil:
		return wrapShortage(err)
	case r.socket.kind == unix.SOCK_DGRAM:
		return g.connectUDP(r, isServer)
	case isServer && g.Mode.Names && !g.ownPorts[to.Port()]:
		return g.divert(r, to, g.serveQuestions)
	case isServer && g.Lists.Allows(policy.Anywhere):
		return g.dial(r, r.to)
	case to.Port() == 0:
		return unix.ECONNREFUSED // nothing can listen there
	}
	return g.connectTCP(r, to)
}

// connectUDP is no denial, since programs connect such a socket only to pick a route. What counts is whether it sends.
func (g *gate) connectUDP(r *request, isServer bool) error {
	s := r.socket
	switch err := g.dial(r, r.to); {
	case err != nil, !g.Mode.Names, s.borrowed:
		return err
	case isServer, s.standIn != nil, !g.Lists.Allows(policy.Anywhere):
		return g.aimStandIn(r.call, s, r.to)
	case g.Audit:
		return g.watchSends(s)
	}
	return nil
}

func (g *gate) connectTCP(r *request, to netip.AddrPort) error {
	names, lookedUp, err := g.names.Names(to.Addr())
	if err != nil {
		return wrapShortage(err)
	}
	proxies := g.Proxies.At(to, names)
	if readable := proxies.HTTP(); len(readable) > 0 && !r.socket.borrowed {
		return g.divert(r, to, func(tid uint32, client, server *net.TCPConn) { g.serveProxy(tid, readable, client, server) })
	}
	spellings, entries := spell(to, names, lookedUp)
	allowed := g.Lists.AllowsAny(spellings)
	if !allowed || g.Audit {
		own, isUnused, err := g.ownListener(to)
		switch {
		case err != nil:
			return err
		case own != nil:
			return g.dialOwn(r, to, own)
		case isUnused, !allowed && g.isIdleLocalhost(to):
			return unix.ECONNREFUSED
		case !allowed:
			return denied{Kind: denial.Connect, What: entries[0], Note: noteOn(proxies)}
		}
	}
	g.allow(r.tid, entries...)
	return g.dial(r, r.to)
}

// spell returns the ways to write a destination, of which any allows it, and the entries to report for it. names are
// all those of its address, and lookedUp those that the plugin has just asked for.
func spell(to netip.AddrPort, names, lookedUp []string) (spellings, entries []string) {
	address, entries := []string{to.String()}, withPort(lookedUp, to.Port())
	if policy.IsGuarded(to.Addr()) { // no name opens it, but a name that was looked up needs its own entry as well
		return address, slices.Concat(address, entries)
	}
	spellings = slices.Concat(withPort(names, to.Port()), address)
	if len(entries) == 0 {
		entries = spellings[:1]
	}
	return spellings, entries
}

func withPort(names []string, port uint16) (entries []string) {
	for _, name := range names {
		entries = append(entries, name+":"+strconv.Itoa(int(port)))
	}
	return entries
}

func noteOn(proxies Proxies) string {
	if len(proxies) == 0 {
		return ""
	}
	return "that is the proxy in " + proxies[0].Variable + ", and listing it opens all that it reaches"
}

// isIdleLocalhost reports whether to is the unlisted one of localhost's two addresses, and nothing listens there. A
// client that is given the name tries both.
func (g *gate) isIdleLocalhost(to netip.AddrPort) bool {
	if !policy.IsLocalhost(to.Addr()) || !g.Lists.AllowsAny(withPort([]string{"127.0.0.1", "[::1]"}, to.Port())) {
		return false
	} else if time.Now().Before(g.idleUntil[to]) {
		return true
	}
	listeners, err := listenersOn(to.Port())
	if err != nil || slices.ContainsFunc(listeners, func(l listener) bool { return l.mayTake(to.Addr()) }) {
		return false
	}
	g.idleUntil[to] = time.Now().Add(findingLife)
	return true
}

func (g *gate) serveProxy(tid uint32, settings Proxies, client, server *net.TCPConn) {
	allows := func(to string) bool {
		allowed := g.Lists.Allows(to)
		g.reportAndWait(tid, denial.Use{Kind: denial.Connect, What: to, Refused: !allowed})
		return allowed
	}
	settings.Serve(client, server, allows, func(err error) { g.reportAndWait(tid, unknown(err)) })
}
