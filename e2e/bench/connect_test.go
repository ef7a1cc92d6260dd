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

// startTinyproxy returns its URL. It allows only api.example.test.
func startTinyproxy(b *harness.Box) string {
	settings := fmt.Sprintf("Listen 127.0.0.1\nPort 8888\nLogLevel Critical\nFilterDefaultDeny Yes\nFilter %q\n", b.Write("filter", `^api\.example\.test$`))
	b.Start(harness.Need(b.T, "tinyproxy"), "-d", "-c", b.Write("tinyproxy.conf", settings))
	harness.Eventually(b.T, "tinyproxy listens", func() bool {
		return b.Must(harness.Fake(b.T), "try", "connect", "tcp", "127.0.0.1:8888").Stdout == "<nil>\n"
	})
	return "http://127.0.0.1:8888"
}

// BenchmarkConnect has a plugin download by name, through shim's gate and proxy or through tinyproxy.
func BenchmarkConnect(t *testing.B) {
	if harness.InOwnNetwork(t) {
		return
	}
	serveZeros(t, harness.ServerIP+":443")
	b, fake := harness.NewAs(t, harness.Unprivileged(), 40), harness.Fake(t)
	policy := b.Write("policy.toml", "version = 1\n[[plugin]]\nmatch = \"*\"\nconnect = [\"api.example.test:443\"]\n")
	names, prefixes := []string{thisBuild, "tinyproxy"}, map[string][]string{
		thisBuild:   b.Shim([]string{"--host", "fake", "--policy", policy}),
		"tinyproxy": {"env", "HTTPS_PROXY=" + startTinyproxy(b)},
	}
	if *otherShim != "" {
		names, prefixes["other shim"] = append(names, "other shim"), append([]string{*otherShim}, prefixes[thisBuild][1:]...)
	}
	medianSeconds := func(name string, count, size int) float64 {
		b.Must(append(prefixes[name], fake, "host", "-log", "log", fake, "script", fmt.Sprint("try download api.example.test:443 ", count, size))...)
		var times []float64
		for text := range strings.FieldsSeq(b.Read("log")) {
			if seconds, err := strconv.ParseFloat(text, 64); err == nil {
				times = append(times, seconds)
			}
		}
		require.Len(t, times, count, b.Read("log"))
		return quantile(times, 0.5)
	}
	const size, gib = 256 << 20, 0.25
	bulk, fresh := samples{}, samples{}
	interleave(*rounds, names, func(name string) { bulk.add(name, gib/medianSeconds(name, 1, size)) })
	interleave(*rounds, names, func(name string) { fresh.add(name, 1e6*medianSeconds(name, 200, 1)) })
	bulk.print("Download through a tunnel, GiB/s", names, thisBuild)
	fresh.print("A new tunnel with one exchange, µs", names, thisBuild)
}
