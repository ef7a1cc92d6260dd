package bench

import (
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

func BenchmarkConnections(t *testing.B) {
	b := harness.NewAs(t, harness.Unprivileged(), 40)
	counts := []string{"1", "10", "100", "1000"}
	seconds, memory, idle := samples{}, samples{}, 0
	interleave(*rounds/4+1, counts, func(count string) {
		n, _ := strconv.Atoi(count)
		p, plugin := b.Wrap(nil, "-sink")
		conns := make([]*net.UnixConn, n)
		start := time.Now()
		for i := range conns {
			conns[i] = dial(t, plugin.Address)
		}
		var wg sync.WaitGroup
		for _, conn := range conns {
			wg.Add(1)
			go func() { defer wg.Done(); pour(t, conn, 1<<30/n); finish(t, conn) }()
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
	fmt.Printf("\nTimes that an idle wrapper ran, in %d s: %d\n", *rounds/4+1, idle)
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
			wg.Add(1)
			go func() {
				defer wg.Done()
				_ = conn.SetWriteDeadline(time.Now().Add(5 * time.Second))
				for chunk := make([]byte, 256<<10); ; {
					if _, err := conn.Write(chunk); err != nil {
						return
					}
				}
			}()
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
