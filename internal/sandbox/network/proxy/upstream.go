package proxy

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"net"
	"net/netip"
	"net/textproto"
	"net/url"
	"strings"
	"time"

	"github.com/plugin-shim/plugin-shim/internal/sandbox/network/destination"
	"github.com/plugin-shim/plugin-shim/internal/sys/environ"
)

// upstream returns the proxy that env names for r, or nil.
func upstream(env []string, r *request) (*url.URL, error) {
	setting := func(name string) string {
		return cmp.Or(environ.Get(env, name), environ.Get(env, strings.ToLower(name)))
	}
	variable := "HTTP_PROXY"
	if r.method == "CONNECT" {
		variable = "HTTPS_PROXY"
	}
	if setting(variable) == "" {
		variable = "ALL_PROXY"
	}
	value := setting(variable)
	if value == "" || bypasses(setting("NO_PROXY"), r.to) {
		return nil, nil
	} else if !strings.Contains(value, "://") {
		value = "http://" + value
	}
	// Parse's error would show the password. So would the host, if the password has a bare '/', '?' or '#'.
	via, err := url.Parse(value)
	if err != nil || via.Scheme != "http" || strings.Contains(via.Path+via.RawQuery+via.Fragment, "@") {
		return nil, fmt.Errorf("%s is not an http:// URL", variable)
	}
	return via, nil
}

// bypasses reads NO_PROXY as Go does.
func bypasses(noProxy, to string) bool {
	direct := destination.List{"localhost", "127.0.0.0/8", "::1"}
	for item := range strings.SplitSeq(noProxy, ",") {
		item = strings.TrimSpace(item)
		if item == "*" {
			return true
		} else if prefix, err := netip.ParsePrefix(item); err == nil {
			item = prefix.Masked().String()
		}
		for _, text := range []string{item, "*." + strings.TrimPrefix(item, ".")} {
			if entry, err := destination.Parse(text); err == nil {
				direct = append(direct, entry)
			}
		}
	}
	return direct.Allows(to)
}

func authorize(header textproto.MIMEHeader, via *url.URL) {
	if via.User != nil {
		password, _ := via.User.Password()
		header.Set("Proxy-Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(via.User.Username()+":"+password)))
	}
}

// dialUpstream connects to the next proxy, and for a CONNECT through it.
func dialUpstream(r *request) (*peer, error) {
	conn, err := net.DialTimeout("tcp", net.JoinHostPort(r.via.Hostname(), cmp.Or(r.via.Port(), "80")), patience)
	if err != nil {
		return nil, fmt.Errorf("the next proxy: %w", err)
	}
	server := newPeer(conn.(*net.TCPConn))
	if r.method != "CONNECT" {
		return server, nil
	}
	header := textproto.MIMEHeader{"Host": {r.to}}
	authorize(header, r.via)
	_ = conn.SetReadDeadline(time.Now().Add(patience))
	_ = writeHead(conn, "CONNECT "+r.to+" HTTP/1.1", header)
	if line, _, err := server.readHead(); err != nil || status(line) != "200" {
		server.close()
		return nil, fmt.Errorf("the next proxy answered %q for %s", status(line), r.to)
	}
	return server, nil
}
