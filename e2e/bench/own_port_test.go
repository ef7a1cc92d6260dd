package bench

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

// openConnections prints the milliseconds for COUNT connections to a port, which all stay open. It listens on 8001.
const openConnections = `import resource, socket, sys, time
port, count = map(int, sys.argv[1:])
resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
own, start = socket.create_server(("127.0.0.1", 8001), backlog=count), time.time()
held = [socket.create_connection(("127.0.0.1", port)) for _ in range(count)]
print((time.time() - start) * 1000)`

// BenchmarkOwnPort compares connections to a port of the plugin's own with those to a listed one.
func BenchmarkOwnPort(t *testing.B) {
	if harness.InOwnNetwork(t) {
		return
	}
	serveZeros(t, "127.0.0.1:8002")
	b, fake, python := harness.NewAs(t, harness.Unprivileged(), 40), harness.Fake(t), harness.Need(t, "/usr/bin/python3")
	policy := b.Write("policy.toml", "version = 1\n[[plugin]]\nmatch = '*'\nconnect = ['127.0.0.1:8002']\n")
	names, ports := []string{"listed", "own"}, map[string]int{"own": 8001, "listed": 8002}
	for _, count := range []int{600, 2400} {
		times := samples{}
		interleave(*rounds, names, func(name string) {
			script := fmt.Sprintf("%s -Ic '%s' %d %d", python, openConnections, ports[name], count)
			flags := []string{"--host", "fake", "--policy", policy}
			b.Must(b.Shim(flags, fake, "host", "-log", "log", fake, "script", script)...)
			milliseconds, err := strconv.ParseFloat(strings.Split(b.Read("log"), "\n")[1], 64)
			require.NoError(t, err, b.Read("log"))
			times.add(name, milliseconds)
		})
		times.print(fmt.Sprint(count, " connections, ms"), names, "own")
	}
}
