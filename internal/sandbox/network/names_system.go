package network

import (
	"errors"
	"io/fs"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
)

// This file reads the machine's own settings for names.

// systemFile is a file that is parsed again whenever it has changed. What it said earlier is kept too, since programs
// go on using that: Go's for five seconds, and some for good.
type systemFile[T any] struct {
	path   string
	parse  func(text string, earlier T) T
	info   fs.FileInfo
	parsed T
}

// load takes a file that the plugin can't read either for an empty one.
func (f *systemFile[T]) load() (T, error) {
	info, err := os.Stat(f.path)
	if err == nil && f.info != nil && os.SameFile(info, f.info) &&
		info.ModTime().Equal(f.info.ModTime()) && info.Size() == f.info.Size() {
		return f.parsed, nil
	}
	text, err := os.ReadFile(f.path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fs.ErrPermission) {
		return f.parsed, err
	}
	f.info, f.parsed = info, f.parse(string(text), f.parsed)
	return f.parsed, nil
}

// lines returns the words of each line that has two or more, in lower case and without comments or final dots.
func lines(text string) (all [][]string) {
	for line := range strings.Lines(strings.ToLower(text)) {
		line, _, _ = strings.Cut(line, "#")
		words := strings.Fields(line)
		for i, word := range words {
			words[i] = strings.TrimSuffix(word, ".")
		}
		if len(words) > 1 {
			all = append(all, words)
		}
	}
	return all
}

func parseAddress(text string) (netip.Addr, bool) {
	address, err := netip.ParseAddr(text)
	return address.Unmap().WithZone(""), err == nil
}

func parseHosts(text string, earlier map[netip.Addr][]string) map[netip.Addr][]string {
	hosts := map[netip.Addr][]string{}
	for _, words := range lines(text) {
		if address, ok := parseAddress(words[0]); ok {
			hosts[address] = append(hosts[address], words[1:]...)
		}
	}
	for address, names := range earlier {
		hosts[address] = union(hosts[address], names)
	}
	return hosts
}

// union adds to a list what it lacks of another.
func union[T comparable](list, more []T) []T {
	for _, one := range more {
		if !slices.Contains(list, one) {
			list = append(list, one)
		}
	}
	return list
}

// resolverSettings is what resolv.conf says.
type resolverSettings struct {
	servers []netip.Addr
	search  []string
	ndots   int // a name with fewer dots is tried below the search domains first
}

func hostname() string {
	name, _ := os.Hostname()
	return strings.ToLower(name)
}

func parseResolvConf(text string, earlier resolverSettings) resolverSettings {
	s := resolverSettings{ndots: 1}
	if _, domain, ok := strings.Cut(hostname(), "."); ok {
		s.search = []string{domain}
	}
	for _, words := range lines(text) {
		switch words[0] {
		case "nameserver":
			if address, ok := parseAddress(words[1]); ok {
				s.servers = append(s.servers, address)
			}
		case "search", "domain":
			s.search = words[1:]
		case "options":
			for _, word := range words {
				if number, ok := strings.CutPrefix(word, "ndots:"); ok {
					s.ndots, _ = strconv.Atoi(number)
				}
			}
		}
	}
	if s.servers == nil {
		s.servers = []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()}
	}
	s.servers, s.search = union(s.servers, earlier.servers), union(s.search, earlier.search)
	return s
}
