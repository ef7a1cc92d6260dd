package proxy

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/network/destination"
)

type rig struct {
	*Proxy
	t       *testing.T
	address string
	reports chan string
}

func listen(t *testing.T, address string) net.Listener {
	l, err := net.Listen("tcp", address)
	require.NoError(t, err)
	t.Cleanup(func() { _ = l.Close() })
	return l
}

// start runs a proxy, and on port 80 a server that answers with what it was asked.
func start(t *testing.T, lists destination.Lists, env ...string) *rig {
	harness.RequireOwnNetwork(t)
	front, back := listen(t, "127.0.0.1:0"), listen(t, ":80")
	r := &rig{t: t, address: front.Addr().String(), reports: make(chan string, 4096)}
	var err error
	r.Proxy, err = Start(lists, env, func(what string, allowed bool) { r.reports <- fmt.Sprint(what, " ", allowed) })
	require.NoError(t, err)
	go func() {
		for conn, err := front.Accept(); err == nil; conn, err = front.Accept() {
			go r.Serve(conn.(*net.TCPConn))
		}
	}()
	go func() {
		_ = http.Serve(back, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			_, _ = fmt.Fprintf(w, "<%s %s %s%s>", r.Host, r.RequestURI, body, r.Header.Get("Proxy-Authorization"))
		}))
	}()
	return r
}

func (r *rig) send(text string) net.Conn {
	conn, err := net.Dial("tcp", r.address)
	require.NoError(r.t, err)
	r.t.Cleanup(func() { _ = conn.Close() })
	require.NoError(r.t, conn.SetDeadline(time.Now().Add(time.Minute)))
	_, err = io.WriteString(conn, text)
	require.NoError(r.t, err)
	return conn
}

func (r *rig) ask(text string) string {
	answer, err := io.ReadAll(r.send(text))
	require.NoError(r.t, err)
	return string(answer)
}

func (r *rig) reported() (all []string) {
	for len(r.reports) > 0 {
		all = append(all, <-r.reports)
	}
	return all
}

const get = "GET /in HTTP/1.0\r\nHost: tunnel\r\n\r\n"

func connect(to string) string { return "CONNECT " + to + " HTTP/1.1\r\n\r\n" }

func TestOnlyListedDestinationsAreReached(t *testing.T) {
	if harness.InOwnNetwork(t) {
		return
	}
	r := start(t, destination.Lists{{"api.example.test:80", "v6.example.test", "loopback.example.test", harness.ServerIPv6}})
	for _, to := range []string{"API.example.test.:80", "v6.example.test:80", "[2001:db8::1]:80"} {
		assert.Contains(t, r.ask(connect(to)+get), "<tunnel /in >")
		assert.Contains(t, r.ask("GET http://"+to+"/a%2Fb?c HTTP/1.1\r\nHost: other.example.test\r\nProxy-Authorization: x\r\n\r\n"), "<"+to+" /a%2Fb?c >")
	}
	assert.Equal(t, "api.example.test:80 true", r.reported()[0])
	for to, entry := range map[string]string{"other.example.test:80": "other.example.test:80", "api.example.test:81": "api.example.test:81",
		"[::ffff:192.0.2.1]:80": "192.0.2.1:80", "loopback.example.test:80": "127.0.0.1:80"} {
		for _, request := range []string{connect(to) + get, "GET http://" + to + "/ HTTP/1.1\r\n\r\n"} {
			assert.Regexp(t, "(?s)^HTTP/1.1 403 .*\r\n\r\nshim: [^\n]* "+entry+"\n$", r.ask(request))
			assert.Contains(t, r.reported(), entry+" false")
		}
	}
}

func TestAnAuditLearnsBothEntriesForANameOfLoopback(t *testing.T) {
	if harness.InOwnNetwork(t) {
		return
	}
	r := start(t, nil)
	assert.Contains(t, r.ask(connect("loopback.example.test:80")+get), "<tunnel")
	assert.Equal(t, []string{"loopback.example.test:80 true", "127.0.0.1:80 true"}, r.reported())
}

func TestGosClientSendsBodies(t *testing.T) {
	if harness.InOwnNetwork(t) {
		return
	}
	r := start(t, destination.Lists{{"*.example.test"}})
	client := http.Client{Transport: &http.Transport{Proxy: http.ProxyURL(&url.URL{Host: r.address}), ExpectContinueTimeout: time.Hour}}
	text := strings.Repeat("0123456789", 100_000)
	for host, body := range map[string]io.Reader{"api.example.test": strings.NewReader(text), "other.example.test": bufio.NewReader(strings.NewReader(text))} {
		request, _ := http.NewRequest(http.MethodPut, "http://"+host+"/", body)
		request.Header.Set("Expect", "100-continue")
		response, err := client.Do(request)
		require.NoError(t, err)
		got, err := io.ReadAll(response.Body)
		require.NoError(t, err)
		assert.True(t, string(got) == "<"+host+" / "+text+">" && response.Close, host)
	}
}

func TestAmbiguousRequestsAreRefused(t *testing.T) {
	if harness.InOwnNetwork(t) {
		return
	}
	r := start(t, nil)
	const post = "POST http://api.example.test/ HTTP/1.1\r\n"
	for _, head := range []string{"GET / HTTP/1.1", "CONNECT *.example.test:80 HTTP/1.1", "connect http://api.example.test/ HTTP/1.1",
		"GET\thttp://other.example.test/ http://api.example.test/ HTTP/1.1", post + "Content-Length: 1\r\nContent-Length: 2",
		post + "Content-Length: 1\r\nTransfer-Encoding: chunked", post + "Transfer-Encoding : chunked", post + "A: " + strings.Repeat("a", maxHead)} {
		assert.Regexp(t, "^HTTP/1.1 400 ", r.ask(head+"\r\n\r\n"), head[:min(len(head), 80)])
	}
	r.waiting.Add(maxWaiting)
	assert.Regexp(t, "^HTTP/1.1 503 ", r.ask(connect("api.example.test:80")))
}

func TestTheNextProxyGetsCredentialsAndOneRequest(t *testing.T) {
	if harness.InOwnNetwork(t) {
		return
	}
	next := listen(t, "127.0.0.1:3128")
	r := start(t, destination.Lists{{"unresolved.test", "api.example.test"}},
		"http_proxy=me:made-up@127.0.0.1:3128", "HTTPS_PROXY=http://me:made-up@127.0.0.1:3128", "NO_PROXY=.example.test")
	// The next proxy keeps the connection alive, and records all that it gets.
	through := func(request, answer string) (seen, answered string) {
		client := r.send(request)
		conn, err := next.Accept()
		require.NoError(t, err)
		_, _ = io.WriteString(conn, answer)
		_ = client.(*net.TCPConn).CloseWrite()
		in, _ := io.ReadAll(conn)
		_ = conn.Close()
		out, _ := io.ReadAll(client)
		assert.Contains(t, string(in), "Proxy-Authorization: Basic bWU6bWFkZS11cA==\r\n")
		return string(in), string(out)
	}
	for _, rest := range []string{"\r\n", "Content-Length: 2\r\n\r\nhi", "Transfer-Encoding: chunked\r\n\r\n2;x\r\nhi\r\n0\r\nA: b\r\n\r\n"} {
		seen, answered := through("POST http://unresolved.test/ HTTP/1.1\r\n"+rest+"GET http://other.example.test/ HTTP/1.1\r\n\r\n", "HTTP/1.1 200 OK\r\n\r\nfirst")
		assert.Regexp(t, "^POST http://unresolved.test/ ", seen)
		assert.NotContains(t, seen, "other")
		assert.Equal(t, "HTTP/1.1 200 OK\r\nConnection: close\r\n\r\nfirst", answered)
	}
	seen, answered := through(connect("unresolved.test:443")+"ping", "HTTP/1.1 200 Fine\r\n\r\npong")
	assert.Regexp(t, "(?s)^CONNECT unresolved.test:443 .*ping$", seen)
	assert.Equal(t, "HTTP/1.1 200 OK\r\n\r\npong", answered)
	_, answered = through(connect("unresolved.test:443"), "HTTP/1.1 407 made-up is wrong\r\n\r\n")
	assert.Regexp(t, `^HTTP/1.1 502 .*"407"`, answered)
	assert.NotContains(t, answered, "made-up")
	assert.Contains(t, r.ask(connect("api.example.test:80")+get), "<tunnel")
}

func TestABadProxySettingIsNotShown(t *testing.T) {
	for _, value := range []string{"http://me:made up@proxy", "http://me:1/made@proxy", "me:x@made#up@proxy", "socks5://me:made@proxy"} {
		_, err := upstream([]string{"HTTP_PROXY=" + value}, &request{to: "a.test:80"})
		assert.EqualError(t, err, "HTTP_PROXY is not an http:// URL", value)
	}
}

func TestAllProxyServesWhereNoOtherIsSet(t *testing.T) {
	for env, want := range map[string]string{"all_proxy=all:1": "all:1", "all_proxy=all:1 HTTP_PROXY=plain:1": "plain:1"} {
		via, err := upstream(strings.Fields(env), &request{to: "a.test:80"})
		require.NoError(t, err)
		assert.Equal(t, want, via.Host)
	}
}

func TestNoProxy(t *testing.T) {
	for to, want := range map[string]bool{"a.test:1": true, "x.a.test:1": true, "xa.test:1": false, "b.test:1": false, "x.b.test:1": true, "c.test:1": false,
		"x.c.test:1": true, "d.test:80": true, "d.test:81": false, "10.9.9.9:1": true, "11.0.0.1:1": false, "localhost:1": true, "[::1]:1": true} {
		assert.Equal(t, want, bypasses("A.test, .b.test,*.c.test,,d.test:80,10.1.0.0/8", to), to)
		assert.True(t, bypasses("*", to))
	}
}

func TestAThousandConnectionsAreServedBesideASilentOne(t *testing.T) {
	if harness.InOwnNetwork(t) {
		return
	}
	r := start(t, destination.Lists{{"api.example.test"}})
	r.send("CONN")
	var open, done sync.WaitGroup
	open.Add(1000)
	for range 1000 {
		done.Go(func() {
			conn := r.send(connect("api.example.test:80"))
			_, _ = io.ReadFull(conn, make([]byte, len("HTTP/1.1 200 OK\r\n\r\n")))
			open.Done()
			open.Wait()
			_, _ = io.WriteString(conn, get)
			answer, _ := io.ReadAll(conn)
			assert.Contains(t, string(answer), "<tunnel")
		})
	}
	done.Wait()
}
