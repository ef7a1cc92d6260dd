package network

import (
	"bufio"
	"bytes"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

const (
	get            = "GET http://listed.test/a%2Fb HTTP/1.1\r\nhost: Own\r\n\r\n"
	post           = "POST http://listed.test/ HTTP/1.1\r\n"
	connect        = "CONNECT listed.test:443 HTTP/1.1\r\n\r\n"
	upgrade        = "GET http://listed.test/ HTTP/1.1\r\nUpgrade: websocket\r\n\r\n"
	unlistedTarget = "GET http://unlisted.test/ HTTP/1.1\r\n\r\n"
	ok             = "HTTP/1.1 200 OK\r\n\r\n"
)

var bodies = []string{
	post + "\r\n", post + "Content-Length: 2\r\n\r\nhi",
	post + "Transfer-Encoding: chunked\r\n\r\n2;x\r\nhi\r\n0\r\nA: b\r\n\r\n",
}

var ambiguous = []string{
	"GET / HTTP/1.1\r\nHost: listed.test", "CONNECT *.test:80 HTTP/1.1", "CONNECT listed.test HTTP/1.1",
	"connect http://listed.test/ HTTP/1.1", "GET\thttp://unlisted.test/ http://listed.test/ HTTP/1.1",
	"GET http://unlisted.test\\@listed.test/ HTTP/1.1", "GET http://listed.test#@unlisted.test/ HTTP/1.1",
	"CONNECT listed.test:443 HTTP/1.1\r\nContent-Length: 1", post + "Content-Length: 1\r\nContent-Length: 2",
	post + "Content-Length: +1", post + "Content-Length: 1\r\nTransfer-Encoding: chunked",
	post + "Transfer-Encoding : chunked", post + "A: b\r\n Transfer-Encoding: chunked", post + "A: b\nContent-Length: 1",
	post + "A: b\rContent-Length: 1", "POST http://listed.test/ HTTP/1.0\r\nTransfer-Encoding: chunked",
}

func isListed(to string) bool { return strings.HasPrefix(to, "listed.test:") }

// between returns the far ends of a connection that Serve carries.
func between(t *testing.T, env ...string) (client, proxy *net.TCPConn) {
	harness.RequireOwnNetwork(t)
	listener, err := net.ListenTCP("tcp4", nil)
	require.NoError(t, err)
	defer func() { _ = listener.Close() }()
	pair := func() (near, far *net.TCPConn) {
		near, err := net.DialTCP("tcp4", nil, listener.Addr().(*net.TCPAddr))
		require.NoError(t, err)
		far, err = listener.AcceptTCP()
		require.NoError(t, err)
		require.NoError(t, far.SetDeadline(time.Now().Add(time.Minute)))
		return near, far
	}
	a, client := pair()
	b, proxy := pair()
	ended := make(chan struct{})
	go func() {
		ParseProxies(append(env, "ALL_PROXY=proxy.test")).Serve(a, b, isListed, func(err error) { t.Error(err) })
		close(ended)
	}()
	t.Cleanup(func() { _, _ = client.Close(), proxy.Close(); <-ended })
	return client, proxy
}

// passes checks what comes out at the other end.
func passes(t *testing.T, from, to net.Conn, text, want string) {
	t.Helper()
	_, err := io.WriteString(from, text)
	require.NoError(t, err)
	got := make([]byte, len(want))
	_, err = io.ReadFull(to, got)
	require.NoError(t, err)
	require.Equal(t, want, string(got))
}

func requireNoMore(t *testing.T, conn net.Conn) {
	t.Helper()
	rest, err := io.ReadAll(conn)
	require.NoError(t, err)
	require.Empty(t, string(rest))
}

func TestARefusalClosesAConnectionThatIsKeptAlive(t *testing.T) {
	if harness.InOwnNetwork(t) {
		return
	}
	const answer = "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nhi"
	client, proxy := between(t)
	for _, request := range append([]string{get}, bodies...) {
		passes(t, client, proxy, request, request)
		passes(t, proxy, client, answer, answer)
	}
	passes(t, client, proxy, unlistedTarget, "")
	requireNoMore(t, proxy)
	requireNoMore(t, client)
}

func TestOnlyTheProxysYesOpensATunnel(t *testing.T) {
	if harness.InOwnNetwork(t) {
		return
	}
	const no = "HTTP/1.1 407 Who\r\nContent-Length: 0\r\n\r\n"
	for request, yes := range map[string]string{connect: ok, upgrade: "HTTP/1.1 101 Switching\r\n\r\n"} {
		client, proxy := between(t)
		passes(t, client, proxy, request, request)
		passes(t, proxy, client, no, no)
		passes(t, client, proxy, request+unlistedTarget, request)
		passes(t, proxy, client, yes+"pong", yes+"pong")
		passes(t, client, proxy, "", unlistedTarget) // inside the tunnel it is only data

		// A listed server's body looks like a yes.
		for _, head := range []string{"HTTP/1.1 200 OK\r\nContent-Length: 4096\r\n\r\n", ok} {
			client, proxy = between(t)
			passes(t, client, proxy, get+request+unlistedTarget, get+request)
			_, _ = io.WriteString(proxy, head+yes+strings.Repeat(" ", 4096-len(yes))+no)
			requireNoMore(t, proxy)
		}
	}
}

func TestThePasswordIsAddedAndAResetIsPassedOn(t *testing.T) {
	if harness.InOwnNetwork(t) {
		return
	}
	client, proxy := between(t, "http_proxy=me:made-up@proxy.test", "HTTPS_PROXY=http://you:made%2Fup@proxy.test")
	with := func(request, secret string) string {
		return strings.TrimSuffix(request, crlf) + "Proxy-Authorization: Basic " + secret + crlf + crlf
	}
	passes(t, client, proxy, get, with(get, "bWU6bWFkZS11cA=="))
	passes(t, client, proxy, with(get, "own"), with(get, "own"))
	passes(t, client, proxy, connect, with(connect, "eW91Om1hZGUvdXA="))
	passes(t, proxy, client, ok+"half", ok+"half")
	require.NoError(t, proxy.SetLinger(0))
	require.NoError(t, proxy.Close())
	_, err := io.ReadAll(client)
	require.ErrorContains(t, err, "connection reset")
}

// forward returns what a proxy that opens no tunnel gets of a client's bytes.
func forward(text string) (string, error) {
	var out bytes.Buffer
	queue := make(chan sent)
	defer close(queue)
	go refuseTunnels(queue)
	err := Proxies{{}}.passRequests(&out, bufio.NewReader(strings.NewReader(text)), queue, isListed)
	return out.String(), err
}

func TestAmbiguousRequestsAreRefused(t *testing.T) {
	for _, head := range append([]string{post + "A: " + strings.Repeat("a", maxHead)}, ambiguous...) {
		got, err := forward(head + "\r\n\r\n")
		assert.ErrorIs(t, err, errUnreadable, head[:min(len(head), 80)])
		assert.Empty(t, got)
	}
}

// The bytes that pass are the client's own, and net/http finds no request for another host in them.
func FuzzRequests(f *testing.F) {
	for _, request := range append([]string{get, connect, upgrade}, bodies...) {
		f.Add(request + request + unlistedTarget)
	}
	for _, head := range ambiguous {
		f.Add(head + "\r\n\r\n" + unlistedTarget)
	}
	f.Fuzz(func(t *testing.T, text string) {
		got, _ := forward(text)
		require.True(t, strings.HasPrefix(text, got))
		for r := bufio.NewReader(strings.NewReader(got)); ; {
			request, err := http.ReadRequest(r)
			if err != nil {
				return
			}
			require.Equal(t, "listed.test", strings.TrimSuffix(strings.ToLower(request.URL.Hostname()), "."))
			if _, err := io.Copy(io.Discard, request.Body); err != nil {
				return
			}
		}
	})
}

// What a server sends arrives unchanged, as far as it arrives.
func FuzzResponses(f *testing.F) {
	f.Add("HTTP/1.1 100 Continue\r\n\r\n" +
		"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\n\r\n" + ok + "a")
	f.Fuzz(func(t *testing.T, text string) {
		queue := make(chan sent, 2)
		queue <- sent{method: "GET"}
		queue <- sent{method: "CONNECT", switched: make(chan bool, 1)}
		close(queue)
		var out strings.Builder
		require.Error(t, passResponses(&out, bufio.NewReader(strings.NewReader(text)), queue))
		require.True(t, strings.HasPrefix(text, out.String()))
	})
}

func TestAPasswordIsHiddenOrTheValueWithheld(t *testing.T) {
	for value, want := range map[string]string{
		"proxy:3128": "proxy:3128", "socks5://proxy": "socks5://proxy", " HTTP://me:ma@de@proxy:1/": "http://proxy:1/",
		"http://me:made up@proxy": "", "http://me:1/made@proxy": "", "me:x@made#up@proxy": "", "socks5://me:made@proxy": "",
	} {
		shown, canHide := WithoutPassword(value)
		assert.Equal(t, want, shown, value)
		assert.Equal(t, want != "", canHide, value)
	}
}

func TestAProxyIsKnownByItsAddressOrName(t *testing.T) {
	all := ParseProxies([]string{
		"a=Proxy.test.", "b=http://[::1]:3128/", "c=socks5://localhost", "no_proxy=proxy.test", "d=",
	})
	assert.Equal(t, []string{"proxy.test", "localhost"}, all.Names())
	for to, want := range map[string]string{
		"192.0.2.1:80": "a", "192.0.2.1:1080": "a", "192.0.2.1:3128": "", "[::1]:3128": "b", "127.0.0.1:1080": "c",
	} {
		var names []string
		if strings.HasPrefix(to, "192") {
			names = []string{"proxy.test"}
		}
		var got string
		for _, s := range all.At(netip.MustParseAddrPort(to), names) {
			got += s.Variable
		}
		assert.Equal(t, want, got, to)
	}
}
