package bench

import (
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

const noRelay = "no relay"

var relays = []string{noRelay, "shim", "io.Copy", "socat", "socat -b262144", "haproxy"}

const haproxyConfig = `defaults
  mode tcp
  option splice-request
  option splice-response
  timeout connect 1m
  timeout client 1h
  timeout server 1h
listen relay
  bind "unix@${FRONT}"
  server plugin "unix@${BACK}"
`

// wrappers returns, for each relay, a program that puts it before a plugin.
func wrappers(b *harness.Box) map[string]string {
	const sockets = ` UNIX-LISTEN:"$FRONT",fork UNIX-CONNECT:"$BACK"`
	programs := map[string]string{noRelay: b.Script("none", `exec "$@"`), "shim": harness.Shim(b.T)}
	for name, command := range map[string]string{
		"io.Copy":        harness.Fake(b.T) + ` relay "$FRONT" "$BACK"`,
		"socat":          harness.Need(b.T, "socat") + sockets,
		"socat -b262144": harness.Need(b.T, "socat") + " -b262144" + sockets,
		"haproxy":        harness.Need(b.T, "haproxy") + " -db -f " + b.Write("haproxy.cfg", haproxyConfig),
	} {
		programs[name] = b.Script(name, `"$@" | {
  IFS='|' read -r core app network BACK rest
  export BACK FRONT="$TMPDIR/front$$"
  `+command+` >/dev/null 2>&1 &
  until [ -S "$FRONT" ]; do sleep 0.01; done; sleep 0.05
  echo "$core|$app|$network|$FRONT|$rest"
  cat; kill $!
}`)
	}
	return programs
}

func dial(t testing.TB, address string) *net.UnixConn {
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: address})
	require.NoError(t, err)
	return conn
}

func stop(b *harness.Box, p *harness.Process, plugin harness.Plugin) {
	require.NoError(b.T, syscall.Kill(plugin.Pid, syscall.SIGTERM))
	p.Status()
}

// pour writes size bytes in writes of 256 KiB.
func pour(t testing.TB, conn *net.UnixConn, size int) {
	chunk := make([]byte, 256<<10)
	for ; size > 0; size -= len(chunk) {
		if _, err := conn.Write(chunk[:min(size, len(chunk))]); !assert.NoError(t, err) {
			return
		}
	}
}

// finish returns once the plugin has read everything.
func finish(t testing.TB, conn *net.UnixConn) {
	assert.NoError(t, conn.CloseWrite())
	_, _ = io.Copy(io.Discard, conn)
	assert.NoError(t, conn.Close())
}

// contestant is a connection through one relay. All are open at once, so that
// turns can be short.
type contestant struct {
	conn  *net.UnixConn
	relay []int // its processes
}

func connect(t *testing.B, uid int, name string, pluginArgs ...string) contestant {
	b := harness.NewAs(t, uid, 40)
	p := b.Start(append([]string{wrappers(b)[name], harness.Fake(t)}, pluginArgs...)...)
	plugin := p.Plugin()
	conn := dial(t, plugin.Address)
	t.Cleanup(func() { finish(t, conn); stop(b, p, plugin) })
	exchange(t, conn, []byte{1})
	return contestant{conn, slices.DeleteFunc(b.Survivors(), func(pid int) bool { return pid == plugin.Pid })}
}

func (c contestant) cpu() (total time.Duration) {
	for _, pid := range c.relay {
		cpu, _ := harness.SchedStat(pid)
		total += cpu
	}
	return total
}

// exchange writes a message and reads a reply of the same size.
func exchange(t *testing.B, conn *net.UnixConn, message []byte) {
	_, err := conn.Write(message)
	if err == nil {
		_, err = io.ReadFull(conn, message)
	}
	if err != nil {
		t.Fatal(err)
	}
}

// users are root, whom no pipe quota binds, and another.
func users() []int { return slices.Compact([]int{os.Geteuid(), harness.Unprivileged()}) }

func BenchmarkRelay(t *testing.B) {
	const size, gib = 256 << 20, 0.25
	for _, uid := range users() {
		sinks, echoes := map[string]contestant{}, map[string]contestant{}
		for _, name := range relays {
			sinks[name], echoes[name] = connect(t, uid, name, "-sink"), connect(t, uid, name)
		}
		throughput, cpu, roundTrip := samples{}, samples{}, samples{}
		interleave(*rounds, relays, func(name string) {
			c := sinks[name]
			before, start := c.cpu(), time.Now()
			pour(t, c.conn, size)
			exchange(t, c.conn, []byte{1})
			throughput.add(name, gib/time.Since(start).Seconds())
			if name != noRelay {
				cpu.add(name, (c.cpu()-before).Seconds()/gib)
			}
		})
		interleave(3**rounds, relays, func(name string) {
			message, times := make([]byte, 128), make([]float64, 300)
			for i := range times {
				start := time.Now()
				exchange(t, echoes[name].conn, message)
				times[i] = float64(time.Since(start)) / 1e3
			}
			roundTrip.add(name, quantile(times, 0.5))
		})
		who := fmt.Sprintf(", uid %d", uid)
		throughput.print("Bulk throughput in 256 KiB writes, GiB/s"+who, relays, "shim")
		cpu.print("Relay CPU, seconds per GiB"+who, relays, "shim")
		roundTrip.print("Round trip of 128 bytes, µs"+who, relays, "shim")
	}
}

func BenchmarkGRPC(t *testing.B) {
	host := harness.Build(t, "host", "e2e/fixtures/pair", "./host")
	plugin := harness.Build(t, "plugin", "e2e/fixtures/pair", "./plugin")
	hosts := map[string]*harness.Process{}
	for _, name := range relays {
		b := harness.NewAs(t, harness.Unprivileged(), 40)
		p := b.Start(host, "-bench", wrappers(b)[name], plugin)
		t.Cleanup(func() { _ = p.Input.Close(); p.Status() })
		hosts[name] = p
	}
	for _, c := range []struct {
		title, request string
		rounds         int
		unit           float64
	}{{"small call, µs", "100 16", 3 * *rounds, 1e3}, {"32 MiB reply, ms", "1 33554432", *rounds, 1e6}} {
		times := samples{}
		interleave(c.rounds, relays, func(name string) {
			_, _ = fmt.Fprintln(hosts[name].Input, c.request)
			ns, err := strconv.ParseFloat(hosts[name].Line(), 64)
			require.NoError(t, err)
			times.add(name, ns/c.unit)
		})
		times.print("gRPC with mTLS through go-plugin, "+c.title, relays, "shim")
	}
}
