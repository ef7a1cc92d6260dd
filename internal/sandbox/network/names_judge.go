package network

import (
	"encoding/hex"
	"net/netip"
	"slices"
	"strings"

	"github.com/plugin-shim/plugin-shim/internal/sandbox/policy"
)

// This file decides on the name in a question.

// verdict is what becomes of a question.
type verdict struct {
	forward bool
	names   []string // which the addresses in the answer get
	entry   string   // the name, or what would allow a question that is denied; "" if there is nothing to report
}

// judge takes a name in lower case, without the final dot.
func (k *knownNames) judge(asked string) (verdict, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	settings, err := k.resolver.load()
	if err != nil {
		return verdict{}, err
	} else if !policy.IsDomainName(asked) {
		return verdict{forward: k.lists.Allows(policy.Anywhere), entry: policy.Anywhere}, nil
	} else if k.isKnownAddress(asked) {
		return verdict{forward: true}, nil
	}
	name := withoutService(asked)
	forms := append([]string{name}, settings.shortForms(name)...)
	v := verdict{forward: true, entry: name}
	for _, form := range forms {
		if slices.Contains(k.free, form) {
			v.names, v.entry = append(v.names, form), ""
		} else if len(k.lists) > 0 && k.lists.Allows(form) {
			v.names = append(v.names, form)
		}
	}
	switch origins := k.aliases[name]; {
	case len(v.names) > 0:
	case len(origins) > 0:
		v.names, v.entry = slices.Clone(origins), ""
	case len(k.lists) == 0, k.isOnTheWay(asked, forms, settings.search):
		v.names = []string{name} // if it is not listed, a connection there is a denial
	default:
		v = verdict{entry: k.asGiven(forms, settings)}
	}
	return v, nil
}

// UnlistedName takes the names that a plugin has asked about, in their order. It returns those that a draft has to add
// to its entries: one for each search, and none for a search that leads to an entry. That one is the name that the
// program gave or, with the fewest labels and asked last, the one that ended the search.
func UnlistedName(entries policy.Destinations, asked []string) (unlisted []string) {
	k := newKnownNames(policy.ConnectLists{entries}, nil)
	asked = slices.Clone(asked)
	slices.Reverse(asked)
	slices.SortStableFunc(asked, func(a, b string) int { return strings.Count(a, ".") - strings.Count(b, ".") })
	covered := map[string]bool{}
	for _, name := range asked {
		forms := append([]string{name}, k.resolver.parsed.shortForms(name)...)
		if v, _ := k.judge(name); v.forward || slices.ContainsFunc(forms, func(form string) bool { return covered[form] }) {
			continue
		}
		unlisted = append(unlisted, name)
		for _, form := range forms {
			covered[form] = true
		}
	}
	return unlisted
}

// shortForms returns the names from which a resolver would make this one with a search domain.
func (s resolverSettings) shortForms(name string) (short []string) {
	for _, domain := range s.search {
		if form, ok := strings.CutSuffix(name, "."+domain); ok && policy.IsDomainName(form) {
			short = append(short, form)
		}
	}
	return short
}

// asGiven returns, for a hint, the name that the program has given its resolver. forms are a name and its short forms.
// A resolver starts with the first search domain, so any later question has a form that was denied already. A single
// label keeps its domain, which is clearer in a policy.
func (k *knownNames) asGiven(forms []string, settings resolverSettings) string {
	if i := slices.IndexFunc(forms, func(form string) bool { return k.denied[form] }); i >= 0 {
		return forms[i]
	}
	given := forms[0]
	for _, form := range forms[1:] {
		if dots := strings.Count(form, "."); dots > 0 && dots < settings.ndots && forms[0] == form+"."+settings.search[0] {
			given = form
		}
	}
	if len(k.denied) < maxLearned {
		k.denied[given] = true
	}
	return given
}

// isOnTheWay reports whether a resolver may ask a question before it comes to a listed name, as it asks for
// db.staging.test before db.prod.test. Only the name server knows whether the search ends there.
//
// Such a name is below a search domain, or is a single label, or is the start of one listed name. A wildcard opens no
// other: under *.com.corp.test, a question about secret.attacker.com would reach the attacker.
func (k *knownNames) isOnTheWay(asked string, forms, search []string) bool {
	name := forms[0]
	_, parent, hasDots := strings.Cut(name, ".")
	return slices.ContainsFunc(search, func(domain string) bool {
		isListed := func(form string) bool { return k.lists.Allows(form + "." + domain) }
		return slices.ContainsFunc(forms[1:], isListed) ||
			isListed(name) && (!hasDots || asked == name && !isListed("*."+parent))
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
func (k *knownNames) isKnownAddress(name string) bool {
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
	isListed := len(k.lists) > 0 && k.lists.Allows(address.String())
	return address.IsValid() && name == reverseName(address) &&
		(address.IsLoopback() || isListed || k.addresses[address] != nil)
}

func reverseName(address netip.Addr) string {
	labels, zone := strings.Split(address.String(), "."), ".in-addr.arpa"
	if address.Is6() {
		labels, zone = strings.Split(hex.EncodeToString(address.AsSlice()), ""), ".ip6.arpa"
	}
	slices.Reverse(labels)
	return strings.Join(labels, ".") + zone
}
