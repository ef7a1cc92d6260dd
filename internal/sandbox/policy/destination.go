package policy

import (
	"errors"
	"fmt"
	"net/netip"
	"path"
	"slices"
	"strconv"
	"strings"
)

// This file reads the entries of a policy's connect key, and says what they allow. It does no I/O.

// Anywhere is the entry for the whole network.
const Anywhere = "*"

// ParseDestination returns the canonical spelling of one entry.
func ParseDestination(text string) (string, error) {
	text = strings.TrimSpace(text)
	if text == Anywhere || path.IsAbs(text) {
		return path.Clean(text), nil
	}
	if e, ok := parseEntry(text); ok {
		return e.String(), nil
	}
	return "", errors.New(advice(strings.ToLower(text)))
}

// advice says how to spell a malformed entry. It does not repeat a URL's password.
func advice(text string) string {
	scheme, rest, isURL := strings.Cut(text, "://")
	host, _, _ := strings.Cut(rest[strings.LastIndex(rest, "@")+1:], "/")
	if e, ok := parseEntry(host); ok {
		if e.port == 0 {
			e.port = map[string]uint16{"http": 80, "https": 443}[scheme]
		}
		return fmt.Sprintf("a URL is not a destination: write %q", e)
	}
	if isURL {
		return `a URL is not a destination: write "example.com:443" or "/run/name.sock"`
	}
	return fmt.Sprintf(`%q is not a destination: write "example.com:443", "*.example.com", "10.0.0.5:5432", `+
		`"10.0.0.0/8", "[::1]:8200", "/run/name.sock" or "*"`, text)
}

// entry is a name or a range of addresses, with a port.
type entry struct {
	name      string // may start with "*."
	addresses netip.Prefix
	port      uint16 // 0 for any
}

func parseEntry(text string) (e entry, ok bool) {
	host := strings.ToLower(text)
	if i := strings.LastIndex(host, ":"); i > 0 && (host[i-1] == ']' || strings.Count(host, ":") == 1) {
		port, err := strconv.ParseUint(host[i+1:], 10, 16)
		if err != nil || port == 0 {
			return e, false
		}
		host, e.port = host[:i], uint16(port)
	}
	if strings.HasPrefix(host, "[") && strings.HasSuffix(host, "]") {
		host = host[1 : len(host)-1]
	}
	host = strings.TrimSuffix(host, ".")
	prefix, _ := netip.ParsePrefix(host)
	if address, err := netip.ParseAddr(host); err == nil && address.Zone() == "" {
		prefix = netip.PrefixFrom(address, address.BitLen())
	}
	if !prefix.IsValid() {
		e.name = host
		return e, IsDomainName(strings.TrimPrefix(host, "*."))
	}
	if prefix.Addr().Is4In6() {
		prefix = netip.PrefixFrom(prefix.Addr().Unmap(), prefix.Bits()-96)
	}
	e.addresses = prefix
	return e, prefix.IsValid() && prefix == prefix.Masked() // "10.0.0.5/8" could mean either part
}

// IsDomainName reports whether an entry can hold a name, which is in lower case. It refuses what some resolvers take
// for an address, such as 127.1 and 0x7f000001.
func IsDomainName(name string) bool {
	const digits = "0123456789"
	var last string
	for last = range strings.SplitSeq(name, ".") {
		if last == "" || len(last) > 63 || strings.Trim(last, "abcdefghijklmnopqrstuvwxyz-_"+digits) != "" {
			return false
		}
	}
	return len(name) <= 253 && strings.Trim(last, digits) != "" && !strings.HasPrefix(last, "0x")
}

func (e entry) String() string {
	host := e.name
	if e.addresses.IsSingleIP() {
		host = e.addresses.Addr().String()
	} else if e.addresses.IsValid() {
		host = e.addresses.String()
	}
	if e.port == 0 {
		return host
	}
	if e.addresses.Addr().Is6() {
		host = "[" + host + "]"
	}
	return fmt.Sprintf("%s:%d", host, e.port)
}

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
