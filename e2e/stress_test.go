package e2e

import (
	"bufio"
	"errors"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

var (
	fullStress = flag.Bool("stress", false, "run the stress tests at full size")
	stressSeed = flag.Uint64("seed", 1, "seed of the stress tests")
)

func scaled(full, short int) int {
	if *fullStress {
		return full
	}
	return short
}

// faults counts what must never happen.
type faults struct{ orphans, leftovers, leakedDescriptors, hangs, corruptStreams, failures atomic.Int64 }

// settle counts what is left once the box is quiet and one more launch has swept.
func (f *faults) settle(t *testing.T, b *harness.Box) {
	assert.Eventually(t, func() bool { return len(b.Survivors()) == 0 }, 30*time.Second, 50*time.Millisecond)
	for _, pid := range b.Survivors() {
		t.Logf("orphan: %s, state %s", harness.Proc(pid, "Name"), harness.Proc(pid, "State"))
		f.orphans.Add(1)
		_ = syscall.Kill(pid, syscall.SIGKILL)
	}
	b.Must(harness.Shim(t), "wrap", "true")
	for _, path := range harness.Tree(b.Tmp) {
		t.Log("left over:", path)
		f.leftovers.Add(1)
	}
	got := fmt.Sprintf("orphans %d, leftovers %d, leaked descriptors %d, hangs %d, corrupt streams %d, other failures %d",
		f.orphans.Load(), f.leftovers.Load(), f.leakedDescriptors.Load(), f.hangs.Load(), f.corruptStreams.Load(),
		f.failures.Load())
	t.Log(got)
	require.NotRegexp(t, "[1-9]", got)
}

func inParallel(total, atOnce int, do func(i int)) {
	var next atomic.Int64
	var wg sync.WaitGroup
	for range atOnce {
		wg.Add(1)
		go func() {
			defer wg.Done()
			for i := int(next.Add(1)); i <= total; i = int(next.Add(1)) {
				do(i)
			}
		}()
	}
	wg.Wait()
}

// victims are the processes of a launch. Each function finds one, or returns less than 1 while it is not there yet.
var victims = []struct {
	name string
	find func(host, wrapper int) int
}{
	{"host", func(host, _ int) int { return host }},
	{"wrapper", func(_, wrapper int) int { return wrapper }},
	{"plugin", func(_, wrapper int) int { return childOf(keeperOf(wrapper)) }},
	{"keeper", func(_, wrapper int) int { return keeperOf(wrapper) }},
	{"watcher", func(host, _ int) int { return harness.Watcher(host) }},
	{"nobody", nil},
}

// Each launch has its own host and watcher. A victim is killed a random time after it is first seen, which spans from
// before the handshake to after the stream. The host lingers until then, so that no kill comes too early or too late,
// however slow the machine is.
func TestStressLaunchesWithRandomKills(t *testing.T) {
	b, f := harness.NewAs(t, harness.Unprivileged(), 150), &faults{}
	t.Log("seed", *stressSeed)
	inParallel(scaled(10_000, 300), 64, func(i int) {
		rng := rand.New(rand.NewPCG(*stressSeed, uint64(i)))
		victim := victims[i%len(victims)]
		mode := [][]string{nil, nil, flags("--transport=path"), flags("--transport=direct")}[rng.IntN(4)]
		cmd := b.Command(fakeHost(b, mode, "-linger", fmt.Sprint("-bytes=", rng.IntN(1<<20)), harness.Fake(t))...)
		var stderr strings.Builder
		cmd.Stderr = &stderr
		stdin, errIn := cmd.StdinPipe()
		stdout, errOut := cmd.StdoutPipe()
		if !assert.NoError(t, errors.Join(errIn, errOut, cmd.Start())) {
			return
		}
		hang := time.AfterFunc(time.Minute, func() { f.hangs.Add(1); _ = cmd.Process.Kill() })
		lines, wrapper := bufio.NewReader(stdout), 0
		if victim.name != "host" || rng.IntN(4) > 0 {
			_, _ = fmt.Fscanln(lines, &wrapper)
		}
		if victim.find != nil {
			delay := time.Duration(rng.Int64N(int64(time.Millisecond) << rng.IntN(9)))
			err := killOnceSeen(func() int { return victim.find(cmd.Process.Pid, wrapper) }, delay)
			assert.NoError(t, err, "the %s of launch %d", victim.name, i)
		}
		_ = stdin.Close()
		_, _ = io.Copy(io.Discard, lines)
		err := cmd.Wait()
		hang.Stop()
		switch {
		case strings.Contains(stderr.String(), "corrupt"):
			f.corruptStreams.Add(1)
		case errors.Is(err, exec.ErrWaitDelay):
			f.hangs.Add(1)
		case err != nil && (victim.name == "watcher" || victim.find == nil): // without its watcher too, a host has to finish
			t.Log(err, &stderr)
			f.failures.Add(1)
		}
	})
	f.settle(t, b)
}

// killOnceSeen waits until find gives a process, and kills that after a delay. It holds the process by a handle
// meanwhile, as pids are soon reused here.
func killOnceSeen(find func() int, delay time.Duration) error {
	pid := find()
	for deadline := time.Now().Add(time.Minute); pid < 1; pid = find() {
		if time.Now().After(deadline) {
			return errors.New("it never appeared")
		}
		time.Sleep(5 * time.Millisecond)
	}
	process, _ := os.FindProcess(pid)
	defer func() { _ = process.Release() }()
	time.Sleep(delay)
	return process.Kill()
}

// keeperOf returns -1 if a wrapper has no keeper now.
func keeperOf(wrapper int) int {
	for pid := childOf(wrapper); pid != 0; pid = childOf(pid) {
		if harness.Proc(pid, "Name") == "shim-keeper" {
			return pid
		}
	}
	return -1
}

func childOf(pid int) (child int) {
	tasks, _ := os.ReadDir(fmt.Sprintf("/proc/%d/task", pid))
	for _, task := range tasks {
		children, _ := os.ReadFile(fmt.Sprintf("/proc/%d/task/%s/children", pid, task.Name()))
		if _, err := fmt.Sscan(string(children), &child); err == nil {
			break
		}
	}
	return child
}

func TestStressConcurrentConnections(t *testing.T) {
	b, f := harness.NewAs(t, harness.Unprivileged(), 150), &faults{}
	wrapper, plugin := b.Wrap(nil)
	sockets := func() (n int) {
		fds, _ := os.ReadDir(fmt.Sprintf("/proc/%d/fd", wrapper.Process.Pid))
		for _, fd := range fds {
			target, _ := os.Readlink(fmt.Sprintf("/proc/%d/fd/%s", wrapper.Process.Pid, fd.Name()))
			if strings.HasPrefix(target, "socket:") {
				n++
			}
		}
		return n
	}
	requireAtRest(t, wrapper.Process.Pid)
	before, socketsBefore := descriptors(wrapper.Process.Pid), sockets()

	conns := make([]*net.UnixConn, 1000)
	for i := range conns {
		conns[i] = dial(t, plugin.Address)
	}
	harness.Eventually(t, "not all are relayed at once", func() bool { return sockets() >= socketsBefore+2*len(conns) })
	inParallel(len(conns), len(conns), func(i int) {
		size := rand.New(rand.NewPCG(*stressSeed, uint64(i))).IntN(scaled(2<<20, 100_000))
		switch err := echo(conns[i-1], uint64(i), size); {
		case errors.Is(err, os.ErrDeadlineExceeded):
			f.hangs.Add(1)
		case err != nil:
			f.corruptStreams.Add(1)
		}
	})
	requireAtRest(t, wrapper.Process.Pid)
	const idlePipeEnds = 8
	f.leakedDescriptors.Add(int64(max(sockets()-socketsBefore, descriptors(wrapper.Process.Pid)-before-idlePipeEnds, 0)))
	require.LessOrEqual(t, harness.ProcInt(wrapper.Process.Pid, "VmHWM"), 11<<10, "KiB, most of which is the binary")
	require.NoError(t, wrapper.Process.Signal(syscall.SIGTERM))
	f.settle(t, b)
}

func TestStressParallelPlansInOneTmpdir(t *testing.T) {
	b, f := harness.NewAs(t, harness.Unprivileged(), 150), &faults{}
	plan := b.Shim(nil, terraform(b, harness.LocalFile), "plan", "-lock=false", "-no-color")
	n := scaled(50, 8)
	inParallel(n, n, func(int) {
		if out, err := b.Command(plan...).CombinedOutput(); err != nil || !strings.Contains(string(out), "1 to add") {
			t.Logf("%v: %s", err, out)
			f.failures.Add(1)
		}
	})
	b.RequireCleanTmp()
	f.settle(t, b)
}

// BenchmarkCrowdedTmpdir has the time. This shows why: TMPDIR is never listed.
func TestALaunchNeverListsTmpdir(t *testing.T) {
	t.Parallel()
	b := harness.New(t, 40)
	b.Must(harness.Need(t, "strace"), "-fy", "-o", "trace", "-e", "trace=getdents64", harness.Shim(t), "wrap", "true")
	require.Contains(t, b.Read("trace"), b.Tmp+"/shim-")
	require.NotContains(t, b.Read("trace"), b.Tmp+">")
}
