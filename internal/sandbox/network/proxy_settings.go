package network

import (
	"encoding/base64"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/plugin-shim/plugin-shim/internal/sandbox/policy"
)

// Proxy is the proxy that a variable names.
type Proxy struct {
	Variable string
	Host     string // a name or an address, in its canonical spelling
	IsHTTP   bool   // shim can read the requests that go to it

	ports       []uint16
	credentials *url.Userinfo
}

// Proxies are a plugin's proxies.
type Proxies []Proxy

// ParseProxies returns the proxies that the variables in env name.
func ParseProxies(env []string) (all Proxies) {
	for _, entry := range env {
		key, value, _ := strings.Cut(entry, "=")
		if s, ok := parse(value); ok && !strings.EqualFold(key, "NO_PROXY") {
			s.Variable = key
			all = append(all, s)
		}
	}
	return all
}

func parse(value string) (s Proxy, ok bool) {
	if value = strings.TrimSpace(value); !strings.Contains(value, "://") {
		value = "http://" + value
	}
	// A password with a bare '/', '?' or '#' would be taken for the host.
	u, err := url.Parse(value)
	if err != nil || strings.Contains(u.Path+u.RawQuery+u.Fragment, "@") {
		return s, false
	}
	s = Proxy{IsHTTP: u.Scheme == "http", credentials: u.User, ports: []uint16{1080}} // curl's default, and SOCKS's
	if port, err := strconv.ParseUint(u.Port(), 10, 16); err == nil {
		s.ports = []uint16{uint16(port)}
	} else if port, ok := defaultPort(u.Scheme); ok {
		s.ports = append(s.ports, port)
	}
	s.Host, err = policy.ParseDestination(u.Hostname())
	return s, err == nil
}

func defaultPort(scheme string) (uint16, bool) {
	port, ok := map[string]uint16{"http": 80, "ws": 80, "https": 443, "wss": 443, "ftp": 21}[scheme]
	return port, ok
}

// WithoutPassword returns a variable's value as the plugin may see it. It returns false if the value may hold a
// password that Serve would not put back.
func WithoutPassword(value string) (string, bool) {
	at := strings.LastIndex(value, "@")
	if at < 0 {
		return value, true
	} else if s, ok := parse(value); !ok || !s.IsHTTP {
		return "", false
	}
	return "http://" + value[at+1:], true
}

// Names returns the names of those proxies that are not given by their addresses.
func (all Proxies) Names() (names []string) {
	for _, s := range all {
		if policy.IsDomainName(s.Host) {
			names = append(names, s.Host)
		}
	}
	return names
}

// At returns the proxies that lie at an address, given that address's names.
func (all Proxies) At(to netip.AddrPort, names []string) (found Proxies) {
	for _, s := range all {
		isHost := s.Host == to.Addr().String() || slices.Contains(names, s.Host) ||
			s.Host == "localhost" && policy.IsLocalhost(to.Addr())
		if isHost && slices.Contains(s.ports, to.Port()) {
			found = append(found, s)
		}
	}
	return found
}

// HTTP returns the http:// proxies.
func (all Proxies) HTTP() Proxies {
	return slices.DeleteFunc(slices.Clone(all), func(s Proxy) bool { return !s.IsHTTP })
}

// authorization returns the header line that a client would have made of the password, or "". Where the variables
// for one proxy differ, it takes the one for the kind of request.
func (all Proxies) authorization(isTunnel bool) string {
	wanted := "HTTP_PROXY"
	if isTunnel {
		wanted = "HTTPS_PROXY"
	}
	i := slices.IndexFunc(all, func(s Proxy) bool { return strings.EqualFold(s.Variable, wanted) })
	user := all[max(i, 0)].credentials
	if user == nil {
		return ""
	}
	password, _ := user.Password()
	return "Proxy-Authorization: Basic " + base64.StdEncoding.EncodeToString([]byte(user.Username()+":"+password)) + crlf
}
