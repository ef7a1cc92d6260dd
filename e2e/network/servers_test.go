package network

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

// serve handles each connection to an address, and then closes it.
func serve(t *testing.T, address string, handle func(*net.TCPConn)) {
	harness.RequireOwnNetwork(t)
	listener, err := net.Listen("tcp", address)
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() {
				handle(conn.(*net.TCPConn))
				_ = conn.Close()
			}()
		}
	}()
}

// startServers starts a name server, and on each address these ports:
//
//	80, 443  say hello to the host that is asked for; /slow takes its time, /cut fails in mid-answer, and /repo is an
//	         empty git repository
//	81       sends a request's head back as it came; after Upgrade, it also sends back the next line
//	82       is closed
//	83       drops packets, on IPv4
func startServers(t *testing.T) *harness.DNS {
	dns := harness.StartDNS(t, harness.Zone{
		"web.corp.test": harness.ServerIP, "db.corp.test": harness.ServerIP, "proxy.corp.test": harness.ResolverIP,
		"six.corp.test": harness.ServerIPv6, "both.corp.test": harness.ServerIP + " " + harness.ServerIPv6,
		"alias.far.test": "edge.cdn.test", "edge.cdn.test": harness.ServerIP, "*.wild.test": harness.ServerIP,
		"long.far.test":       strings.Repeat(harness.ServerIP+" ", 40), // too long for UDP
		"_http._tcp.far.test": "web.corp.test:80",
	})
	for address, start := range map[string]func(*httptest.Server){
		":80": (*httptest.Server).Start, ":443": (*httptest.Server).StartTLS,
	} {
		listener, err := net.Listen("tcp", address)
		require.NoError(t, err)
		server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: http.HandlerFunc(sayHello)}}
		start(server)
		t.Cleanup(server.Close)
	}
	serve(t, ":81", echoHead)
	harness.DropPackets(t, harness.ServerIP+":83")
	return dns
}

func sayHello(w http.ResponseWriter, r *http.Request) {
	if strings.HasPrefix(r.URL.Path, "/repo/") {
		return
	}
	_, _ = io.WriteString(w, "hello ")
	switch controller := http.NewResponseController(w); r.URL.Path {
	case "/slow":
		_ = controller.Flush()
		time.Sleep(300 * time.Millisecond)
	case "/cut":
		_ = controller.Flush()
		panic(http.ErrAbortHandler)
	}
	_, _ = fmt.Fprintln(w, r.Host)
}

func echoHead(conn *net.TCPConn) {
	var head string
	for lines := bufio.NewReader(conn); !strings.HasSuffix(head, "\r\n\r\n"); {
		line, err := lines.ReadString('\n')
		if head += line; err != nil {
			return
		}
	}
	if !strings.Contains(head, "Upgrade: echo") {
		_, _ = io.WriteString(conn, "HTTP/1.0 200 OK\r\n\r\n"+head)
		return
	}
	_, _ = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nUpgrade: echo\r\nConnection: Upgrade\r\n\r\n")
	line, _ := bufio.NewReader(conn).ReadString('\n')
	_, _ = io.WriteString(conn, line)
}

// startTinyproxy runs a company's proxy at proxy.corp.test:3128, which wants a password.
func startTinyproxy(t *testing.T) {
	b := newBox(t)
	settings := "Listen " + harness.ResolverIP + "\nPort 3128\nLogLevel Critical\nBasicAuth me made-up\n"
	b.Start(harness.Need(t, "tinyproxy"), "-d", "-c", b.Write("tinyproxy.conf", settings))
	awaitServer(t, harness.ResolverIP+":3128")
}

func awaitServer(t *testing.T, address string) {
	harness.Eventually(t, "the server listens", func() bool {
		conn, err := net.Dial("tcp", address)
		return err == nil && conn.Close() == nil
	})
}

// serveSOCKS is a SOCKS5 proxy that takes any destination for port 80 of the test's server.
func serveSOCKS(client *net.TCPConn) {
	message := make([]byte, 512)
	for _, answer := range []string{"\x05\x00", "\x05\x00\x00\x01\x00\x00\x00\x00\x00\x00"} {
		_, _ = client.Read(message)
		_, _ = io.WriteString(client, answer)
	}
	if server, err := net.Dial("tcp", harness.ServerIP+":80"); err == nil {
		go func() { _, _ = io.Copy(server, client); _ = server.Close() }()
		_, _ = io.Copy(client, server)
	}
}
