package bench

import (
	"bufio"
	"fmt"
	"net"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

// serveZeros sends each client as many bytes as its first line asks for.
func serveZeros(t testing.TB, address string) {
	listener, err := net.Listen("tcp", address)
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	chunk := make([]byte, 256<<10)
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			var left int
			for _, err := fmt.Fscanln(bufio.NewReader(conn), &left); err == nil && left > 0; left -= len(chunk) {
				_, err = conn.Write(chunk[:min(left, len(chunk))])
			}
			_ = conn.Close()
		}
	}()
}

// startTinyproxy returns its URL. It allows only names below example.test.
func startTinyproxy(b *harness.Box) string {
	settings := fmt.Sprintf("Listen 127.0.0.1\nPort 8888\nLogLevel Critical\nFilterDefaultDeny Yes\nFilter %q\n",
		b.Write("filter", `^[a-z]*\.example\.test$`))
	b.Start(harness.Need(b.T, "tinyproxy"), "-d", "-c", b.Write("tinyproxy.conf", settings))
	harness.Eventually(b.T, "tinyproxy listens", func() bool {
		return b.Must(harness.Fake(b.T), "try", "connect", "tcp", "127.0.0.1:8888").Stdout == "<nil>\n"
	})
	return "http://127.0.0.1:8888"
}

// BenchmarkConnect has a plugin download by name: bare, under "stop" with connect, and through tinyproxy.
func BenchmarkConnect(t *testing.B) {
	if harness.InOwnNetwork(t) {
		return
	}
	const inHosts, inDNS = "api.example.test", "dns.example.test"
	serveZeros(t, harness.ServerIP+":443")
	harness.StartDNS(t, harness.Zone{inDNS: harness.ServerIP})
	b, fake := harness.NewAs(t, harness.Unprivileged(), 40), harness.Fake(t)
	policy := b.Write("policy.toml", "version = 1\n[[plugin]]\nmatch = '*'\nconnect = ['*.example.test:443']\n")
	names := []string{"bare", "tinyproxy"}
	prefixes := map[string][]string{"tinyproxy": {"env", "HTTPS_PROXY=" + startTinyproxy(b)}}
	for _, build := range builds(t) {
		names = append(names, build.name)
		prefixes[build.name] = []string{build.path, "run", "--host", "fake", "--policy", policy, "--"}
	}
	medianSeconds := func(name, server string, count, size int) float64 {
		script := fmt.Sprintf("try download %s:443 %d %d", server, count, size)
		b.Must(append(prefixes[name], fake, "host", "-log", "log", fake, "script", script)...)
		var times []float64
		for text := range strings.FieldsSeq(strings.Split(b.Read("log"), "\n")[1]) {
			seconds, err := strconv.ParseFloat(text, 64)
			require.NoError(t, err, b.Read("log"))
			times = append(times, seconds)
		}
		require.Len(t, times, count, b.Read("log"))
		return quantile(times, 0.5)
	}
	bulk := samples{}
	interleave(*rounds, names, func(name string) { bulk.add(name, medianSeconds(name, inDNS, 1, 1<<30)) })
	bulk.print("A download of 1 GiB by name, s", names, thisBuild)
	for _, source := range [][2]string{{inHosts, "/etc/hosts"}, {inDNS, "DNS"}} {
		fresh := samples{}
		interleave(*rounds, names, func(name string) { fresh.add(name, 1e6*medianSeconds(name, source[0], 200, 1)) })
		fresh.print("A new connection with one exchange, by a name from "+source[1]+", µs", names, thisBuild)
	}
}
