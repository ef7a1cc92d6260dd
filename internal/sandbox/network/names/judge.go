package names

import (
	"encoding/hex"
	"net/netip"
	"slices"
	"strings"

	"github.com/plugin-shim/plugin-shim/internal/sandbox/network/destination"
)

// This file decides on the name in a question.

// verdict is what becomes of a question.
type verdict struct {
	forward bool
	names   []string // which the addresses in the answer get
	entry   string   // that allows the question or would allow it; "" if there is nothing to report
	// searched says that the resolver may have made the name up from a search domain.
	searched bool
}

// judge takes a name in lower case, without the final dot.
func (b *Book) judge(asked string) (verdict, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	settings, err := b.resolver.load()
	if err != nil {
		return verdict{}, err
	} else if !destination.IsName(asked) {
		return verdict{forward: b.lists.Allows(destination.Anywhere), entry: destination.Anywhere}, nil
	} else if b.isKnownAddress(asked) {
		return verdict{forward: true}, nil
	}
	name := withoutService(asked)
	short := settings.shortForms(name)
	v := verdict{entry: b.asGiven(name, short, settings.ndots)}
	v.searched = v.entry == name && len(short) > 0
	forms := append([]string{name}, short...)
	for _, form := range forms {
		if slices.Contains(b.free, form) {
			v.names, v.entry = append(v.names, form), ""
		} else if len(b.lists) > 0 && b.lists.Allows(form) {
			v.names = append(v.names, form)
		}
	}
	if origins := b.aliases[name]; len(v.names) == 0 && len(origins) > 0 {
		v.names, v.entry = slices.Clone(origins), ""
	}
	if len(v.names) == 0 && len(b.lists) == 0 {
		v.names = []string{v.entry}
	}
	v.forward = len(v.names) > 0
	if !v.forward && slices.ContainsFunc(forms, func(form string) bool { return b.isListedBelow(form, settings.search) }) {
		v.entry = "" // the resolver goes on to the listed form, or has had its answer
	}
	if v.entry != "" && len(b.reported) < maxLearned {
		b.reported[v.entry] = true
	}
	return v, nil
}

// shortForms returns the names from which a resolver would make this one with a search domain, shortest first.
func (s resolverSettings) shortForms(name string) (short []string) {
	for _, domain := range s.search {
		if form, ok := strings.CutSuffix(name, "."+domain); ok && destination.IsName(form) {
			short = append(short, form)
		}
	}
	slices.SortFunc(short, func(a, b string) int { return len(a) - len(b) })
	return short
}

// asGiven guesses the name that the program gave its resolver. It keeps the domain of a name that has only one label
// besides, which is clearer in a policy.
func (b *Book) asGiven(name string, short []string, ndots int) string {
	for _, form := range short {
		if dots := strings.Count(form, "."); dots > 0 && (dots < ndots || b.reported[form]) {
			return form
		}
	}
	return name
}

// isListedBelow reports whether a name is listed once a search domain is added. A wildcard for that whole domain
// counts only for a single label, or no name would ever be a denial.
func (b *Book) isListedBelow(name string, search []string) bool {
	return slices.ContainsFunc(search, func(domain string) bool {
		return b.lists.Allows(name+"."+domain) && (!strings.Contains(name, ".") || !b.lists.Allows("*."+domain))
	})
}

// withoutService turns _ldap._tcp.example.com into example.com.
func withoutService(name string) string {
	for range maxServiceLabels {
		if _, rest, ok := strings.Cut(name, "."); ok && name[0] == '_' {
			name = rest
		}
	}
	return name
}

// isKnownAddress reports whether a name asks for the name of an address that is loopback, listed or learned.
func (b *Book) isKnownAddress(name string) bool {
	labels := strings.Split(name, ".")
	slices.Reverse(labels)
	var address netip.Addr
	switch {
	case strings.HasSuffix(name, ".in-addr.arpa"):
		address, _ = netip.ParseAddr(strings.Join(labels[2:], "."))
	case strings.HasSuffix(name, ".ip6.arpa"):
		bytes, _ := hex.DecodeString(strings.Join(labels[2:], ""))
		address, _ = netip.AddrFromSlice(bytes)
	}
	isListed := len(b.lists) > 0 && b.lists.Allows(address.String())
	return address.IsValid() && name == reverseName(address) &&
		(address.IsLoopback() || isListed || b.addresses[address] != nil)
}

func reverseName(address netip.Addr) string {
	labels, zone := strings.Split(address.String(), "."), ".in-addr.arpa"
	if address.Is6() {
		labels, zone = strings.Split(hex.EncodeToString(address.AsSlice()), ""), ".ip6.arpa"
	}
	slices.Reverse(labels)
	return strings.Join(labels, ".") + zone
}
