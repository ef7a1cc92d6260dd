package policy

import (
	"net/netip"
	"slices"
	"strings"
)

// Destinations holds canonical entries. An empty one allows nothing.
type Destinations []string

// Allows reports whether l allows a destination in its canonical spelling: a name or
// an address with its port, the real path of a socket file, or Anywhere. A name without
// a port stands for looking it up, which an entry with any port allows.
func (l Destinations) Allows(what string) bool {
	to, ok := parseEntry(what)
	if !ok {
		return slices.Contains(l, what)
	}
	isLookup := to.name != "" && to.port == 0
	if slices.Contains(l, Anywhere) && (isLookup || !IsGuarded(to.addresses.Addr()) && !isGuardedName(to.name)) {
		return true
	}
	return slices.ContainsFunc(l, func(text string) bool {
		e, ok := parseEntry(text)
		return ok && (e.port == 0 || e.port == to.port || isLookup) && e.covers(to)
	})
}

// covers ignores ports. "*.example.com" covers the names below example.com, but not that name itself.
func (e entry) covers(to entry) bool {
	if to.name != "" {
		return e.name == to.name || strings.HasPrefix(e.name, "*.") && strings.HasSuffix(to.name, e.name[1:])
	}
	// Of all names, only localhost stands for loopback addresses.
	return e.addresses.Contains(to.addresses.Addr()) || e.name == "localhost" && IsLocalhost(to.addresses.Addr())
}

// IsLocalhost reports whether an address is one of the two that the name localhost has.
func IsLocalhost(address netip.Addr) bool {
	return address == netip.AddrFrom4([4]byte{127, 0, 0, 1}) || address == netip.IPv6Loopback()
}

// ConnectLists holds the lists of nested policies.
type ConnectLists []Destinations

// Allows reports whether each list allows a destination. Without any list, all is allowed.
func (ls ConnectLists) Allows(what string) bool {
	return !slices.ContainsFunc(ls, func(l Destinations) bool { return !l.Allows(what) })
}

// AllowsAny reports whether each list allows one of the ways to write a destination.
func (ls ConnectLists) AllowsAny(spellings []string) bool {
	return !slices.ContainsFunc(ls, func(l Destinations) bool { return !slices.ContainsFunc(spellings, l.Allows) })
}

// metadata holds the clouds' metadata services that are not link-local.
var metadata = []string{
	"fd00:ec2::254", "fd00:ec2::23", // AWS, and its identities for pods
	"168.63.129.16",                     // Azure
	"fd20:ce::254",                      // Google
	"100.100.100.200",                   // Alibaba
	"192.0.0.192", "fd00:c1::a9fe:a9fe", // Oracle
	"fd00:a9fe:a9fe::1", "fd00:42::42", // Akamai, Scaleway
}

// IsGuarded reports whether an address is loopback, link-local or a cloud's metadata
// service. "*" does not allow such an address, and nor does a name other than localhost.
func IsGuarded(address netip.Addr) bool {
	address = address.Unmap().WithZone("")
	if nat64 := netip.MustParsePrefix("64:ff9b::/47"); nat64.Contains(address) {
		address = netip.AddrFrom4([4]byte(address.AsSlice()[12:]))
	}
	return address.IsLoopback() || address.IsUnspecified() || address.IsLinkLocalUnicast() ||
		slices.Contains(metadata, address.String())
}

// isGuardedName reports whether a name is known to have a Guarded address. It matters in a request to a proxy, where
// shim never sees the address.
func isGuardedName(name string) bool {
	host, _, _ := strings.Cut(name, ".")
	return name == "localhost" || strings.HasSuffix(name, ".localhost") || name == "metadata.goog" ||
		(host == "metadata" || host == "instance-data") && (name == host || strings.HasSuffix(name, ".internal"))
}
