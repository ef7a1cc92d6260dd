package bench

import (
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/harness"
)

const noRelay = "no relay"

var relays = []string{noRelay, "shim", "io.Copy", "socat", "socat -b262144", "haproxy"}

const haproxyConfig = `defaults
  mode tcp
  option splice-request
  option splice-response
  timeout connect 1m
  timeout client 1m
  timeout server 1m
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

// relayCPU is the time that all but the plugin have run.
func relayCPU(pids []int, plugin harness.Plugin) (total time.Duration) {
	for _, pid := range pids {
		if cpu, _ := harness.SchedStat(pid); pid != plugin.Pid {
			total += cpu
		}
	}
	return total
}

// users are root, whom no pipe quota binds, and another.
func users() []int { return slices.Compact([]int{os.Geteuid(), harness.Unprivileged()}) }

func BenchmarkRelay(t *testing.B) {
	for _, uid := range users() {
		b := harness.NewAs(t, uid, 40)
		programs := wrappers(b)
		throughput, cpu, roundTrip := samples{}, samples{}, samples{}
		interleave(*rounds, relays, func(name string) {
			p := b.Start(programs[name], harness.Fake(t), "-sink")
			plugin := p.Plugin()
			conn := dial(t, plugin.Address)
			pour(t, conn, 16<<20)
			pids := b.Survivors()
			before, start := relayCPU(pids, plugin), time.Now()
			pour(t, conn, 1<<30)
			if name != noRelay {
				cpu.add(name, (relayCPU(pids, plugin) - before).Seconds())
			}
			finish(t, conn)
			throughput.add(name, 1/time.Since(start).Seconds())
			stop(b, p, plugin)

			p = b.Start(programs[name], harness.Fake(t))
			plugin = p.Plugin()
			roundTrip.add(name, medianRoundTrip(t, dial(t, plugin.Address)))
			stop(b, p, plugin)
		})
		who := fmt.Sprintf(", uid %d", uid)
		throughput.print("Bulk throughput in 256 KiB writes, GiB/s"+who, relays, "shim")
		cpu.print("Relay CPU, seconds per GiB"+who, relays, "shim")
		roundTrip.print("Round trip of 128 bytes, µs"+who, relays, "shim")
	}
}

func medianRoundTrip(t testing.TB, conn *net.UnixConn) float64 {
	defer finish(t, conn)
	message, times := make([]byte, 128), make([]float64, 5000)
	for i := range times {
		start := time.Now()
		_, err := conn.Write(message)
		if err == nil {
			_, err = io.ReadFull(conn, message)
		}
		times[i] = float64(time.Since(start)) / 1e3
		if err != nil {
			t.Fatal(err)
		}
	}
	return quantile(times, 0.5)
}

func BenchmarkGRPC(t *testing.B) {
	b := harness.NewAs(t, harness.Unprivileged(), 40)
	host, plugin := harness.Build(t, "host", "e2e/fixtures/pair", "./host"), harness.Build(t, "plugin", "e2e/fixtures/pair", "./plugin")
	programs, small, large := wrappers(b), samples{}, samples{}
	interleave(*rounds, relays, func(name string) {
		out := b.Must(host, "-bench", b.Script("wrapped", fmt.Sprintf("exec '%s' %s", programs[name], plugin))).Stdout
		var smallNs, largeNs float64
		_, err := fmt.Sscanf(out, "small %f\nlarge %f", &smallNs, &largeNs)
		require.NoError(t, err, out)
		small.add(name, smallNs/1e3)
		large.add(name, largeNs/1e6)
	})
	small.print("gRPC with mTLS through go-plugin, small call, µs", relays, "shim")
	large.print("gRPC with mTLS through go-plugin, 32 MiB reply, ms", relays, "shim")
}

func BenchmarkConnections(t *testing.B) {
	b := harness.NewAs(t, harness.Unprivileged(), 40)
	counts := []string{"1", "10", "100", "1000"}
	seconds, memory, idle := samples{}, samples{}, 0
	interleave(*rounds, counts, func(count string) {
		n := 0
		_, _ = fmt.Sscan(count, &n)
		p, plugin := b.Wrap(nil, "-sink")
		conns := make([]*net.UnixConn, n)
		start := time.Now()
		for i := range conns {
			conns[i] = dial(t, plugin.Address)
		}
		var wg sync.WaitGroup
		for _, conn := range conns {
			wg.Go(func() { pour(t, conn, 1<<30/n); finish(t, conn) })
		}
		wg.Wait()
		seconds.add(count, time.Since(start).Seconds())
		memory.add(count, float64(harness.ProcInt(p.Process.Pid, "VmHWM"))/1024)
		if n == 1 {
			time.Sleep(100 * time.Millisecond)
			_, before := harness.SchedStat(p.Process.Pid)
			time.Sleep(time.Second)
			_, after := harness.SchedStat(p.Process.Pid)
			idle += after - before
		}
		stop(b, p, plugin)
	})
	seconds.print("1 GiB over so many connections, s", counts, "1")
	memory.print("The wrapper's peak memory afterwards, MiB", counts, "1")
	fmt.Printf("\nTimes that an idle wrapper ran, in %d s: %d\n", *rounds, idle)
}

// BenchmarkPipeQuota stalls more connections than a wrapper has pipes, which is
// the most that it can hold.
func BenchmarkPipeQuota(t *testing.B) {
	b := harness.NewAs(t, harness.Unprivileged(), 40)
	var wg sync.WaitGroup
	var pids []int
	for range 64 {
		p, plugin := b.Wrap(nil)
		pids = append(pids, p.Process.Pid)
		for range 6 {
			conn := dial(t, plugin.Address)
			t.Cleanup(func() { _ = conn.Close() })
			wg.Go(func() {
				_ = conn.SetWriteDeadline(time.Now().Add(5 * time.Second))
				for chunk := make([]byte, 256<<10); ; {
					if _, err := conn.Write(chunk); err != nil {
						return
					}
				}
			})
		}
	}
	wg.Wait()
	pages := 0
	for _, pid := range pids {
		sizes := map[string]int{}
		for fd := 3; fd < 64; fd++ { // above those that the host made
			path := fmt.Sprintf("/proc/%d/fd/%d", pid, fd)
			if name, _ := os.Readlink(path); strings.HasPrefix(name, "pipe:") {
				pipe, err := syscall.Open(path, syscall.O_RDONLY|syscall.O_NONBLOCK, 0)
				require.NoError(t, err)
				size, _ := unix.FcntlInt(uintptr(pipe), unix.F_GETPIPE_SZ, 0)
				sizes[name] = size / os.Getpagesize()
				require.NoError(t, syscall.Close(pipe))
			}
		}
		for _, size := range sizes {
			pages += size
		}
	}
	fmt.Printf("\nPipe pages held by 64 saturated wrappers: %d of a default quota of 16384\n", pages)
}
