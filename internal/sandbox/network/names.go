package network

import (
	"fmt"
	"net/netip"
	"slices"
	"sync"

	"github.com/plugin-shim/plugin-shim/internal/sandbox/policy"
)

// This file decides which DNS questions of a plugin go to the name server, and remembers which names the addresses in
// the answers have.

// knownNames holds what one plugin has learned, for the plugin's life. Its methods may be called from any goroutine.
type knownNames struct {
	lists policy.ConnectLists
	free  []string // names that it may look up without an entry

	mu        sync.Mutex
	hosts     systemFile[map[netip.Addr][]string]
	resolver  systemFile[resolverSettings]
	addresses map[netip.Addr][]learned // the latest name is last
	aliases   map[string][]string      // from the target of a CNAME to the names that led to it
	denied    map[string]bool          // the names that hints have given
	size      int
}

type learned struct {
	name  string
	fresh bool // no connection has followed the question yet
}

// newKnownNames starts with no name. A plugin may look up what the lists allow, its proxies and the machine itself.
func newKnownNames(lists policy.ConnectLists, proxies []string) *knownNames {
	k := &knownNames{
		lists: lists, free: append([]string{"localhost", hostname()}, proxies...),
		hosts:     systemFile[map[netip.Addr][]string]{path: "/etc/hosts", parse: parseHosts},
		resolver:  systemFile[resolverSettings]{path: "/etc/resolv.conf", parse: parseResolvConf},
		addresses: map[netip.Addr][]learned{}, aliases: map[string][]string{}, denied: map[string]bool{},
	}
	_, _ = k.resolver.load() // it may change between the plugin's reading and its first question
	return k
}

// IsServer reports whether to is one of the machine's name servers.
func (k *knownNames) IsServer(to netip.AddrPort) (bool, error) {
	if to.Port() != 53 {
		return false, nil
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	settings, err := k.resolver.load()
	return slices.Contains(settings.servers, to.Addr()), err
}

// Names is called at each connection. It returns all the names of the address: those from DNS, the latest first, and
// then those in /etc/hosts. It also returns the ones that the plugin has looked up since it last connected there.
func (k *knownNames) Names(address netip.Addr) (all, lookedUp []string, err error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	known := k.addresses[address]
	for i, l := range slices.Backward(known) {
		all = append(all, l.name)
		if l.fresh {
			lookedUp, known[i].fresh = append(lookedUp, l.name), false
		}
	}
	hosts, err := k.hosts.load()
	for _, name := range hosts[address] {
		if policy.IsDomainName(name) {
			all = append(all, name)
		}
	}
	return all, lookedUp, err
}

// learn records that names have these addresses, and lead to these other names.
func (k *knownNames) learn(names []string, addresses []netip.Addr, targets []string) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, name := range names {
		for _, address := range addresses {
			known := k.addresses[address]
			if i := slices.IndexFunc(known, func(l learned) bool { return l.name == name }); i >= 0 {
				known = slices.Delete(known, i, i+1)
			} else if err := k.grow(); err != nil {
				return err
			}
			k.addresses[address] = append(known, learned{name, true})
		}
		for _, target := range targets {
			if slices.Contains(k.aliases[target], name) {
				continue
			} else if err := k.grow(); err != nil {
				return err
			}
			k.aliases[target] = append(k.aliases[target], name)
		}
	}
	return nil
}

func (k *knownNames) grow() error {
	if k.size == maxLearned {
		return fmt.Errorf("the plugin has looked up more than %d addresses, which is shim's limit", maxLearned)
	}
	k.size++
	return nil
}
