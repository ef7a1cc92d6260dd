package e2e

import (
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

func limited(t *testing.T, limit int) []string {
	return []string{"sh", "-c", fmt.Sprintf(`ulimit -n %d; exec "$@"`, limit), "sh", harness.Shim(t), harness.Fake(t)}
}

func TestOutOfDescriptorsConnectionsWaitTheirTurn(t *testing.T) {
	t.Parallel()
	wrapper := harness.New(t, 150).Start(limited(t, 40)...)
	address := wrapper.Plugin().Address
	var conns []*net.UnixConn
	for range 60 {
		conns = append(conns, dial(t, address))
	}
	harness.Eventually(t, "no cause is logged", func() bool {
		return strings.Contains(wrapper.Errors.String(), "too many open files")
	})
	requireAtRest(t, wrapper.Process.Pid)
	var wg sync.WaitGroup
	for i, conn := range conns {
		wg.Add(1)
		go func() { defer wg.Done(); assert.NoError(t, echo(conn, uint64(i), 500_000)) }()
	}
	wg.Wait()
}

func TestEveryDescriptorLimitWorksOrNamesItself(t *testing.T) {
	t.Parallel()
	b := harness.New(t, 150)
	for limit := 10; limit < 32; limit++ {
		r := b.Run(append([]string{harness.Fake(t), "host", "-bytes=300000"}, limited(t, limit)...)...)
		if r.Status != 0 {
			require.Less(t, limit, 26, r.Text())
			require.Contains(t, r.Text(), "too many open files", limit)
		}
	}
}

func TestOutOfPipeQuotaTheRelayStillDelivers(t *testing.T) {
	t.Parallel()
	b := harness.NewAs(t, harness.SoleUser(t, 40004), 150) // a quota of its own
	if size := b.Start(harness.Fake(t), "hoard-pipes").Line(); size == "65536" {
		harness.Skip(t, "%s", "this kernel sets no pipe quota")
	}
	_, plugin := b.Wrap(nil)
	require.NoError(t, echo(dial(t, plugin.Address), 1, 32<<20))
}

func TestAFullDiskIsPassedOverOrNamed(t *testing.T) {
	t.Parallel()
	b := harness.New(t, 40)
	onFullDisk := func(argv ...string) []string {
		return append([]string{
			harness.Need(t, "unshare"), "-rm", "sh", "-c", `mount -t tmpfs -o nr_inodes=1 full "$TMPDIR" && exec "$@"`, "sh",
		}, argv...)
	}
	require.Regexp(t, `^shim: warning: temp files go to /dev/shm/shim-0-tmp-\w+ instead `+
		`\(TMPDIR: no space left on device\)\nshim: hint: .*\n$`,
		b.Must(slices.Concat(sandbox(t, "--tmpfs", "/dev/shm", "--proc", "/proc"),
			onFullDisk(b.Shim(nil, terraform(b, harness.LocalFile), "validate")...))...).Stderr)
	r := b.Run(onFullDisk(harness.Shim(t), "wrap", "--dir", b.Tmp, harness.Fake(t))...)
	require.Equal(t, 125, r.Status)
	require.Contains(t, r.Stderr, "no space left on device")
}

func TestAClosedStdout(t *testing.T) {
	t.Parallel()
	b := harness.New(t, 150)
	early := b.Start(harness.Shim(t), b.Script("plugin", "read go; exec "+harness.Fake(t)))
	require.NoError(t, early.Output.Close())
	release(early)
	require.Equal(t, 125, early.Status())
	require.Contains(t, early.Errors.String(), "could not be passed on: write /dev/stdout: broken pipe")
	b.RequireCleanTmp()

	late, plugin := b.Wrap(nil, "-signals")
	require.NoError(t, late.Output.Close())
	written := func() string {
		_, rest, _ := strings.Cut(readFile(t, fmt.Sprintf("/proc/%d/io", plugin.Pid)), "wchar:")
		return strings.Fields(rest)[0]
	}
	for range 3 { // the plugin prints each signal
		before := written()
		require.NoError(t, late.Process.Signal(syscall.SIGUSR1))
		harness.Eventually(t, "the plugin writes nothing", func() bool { return written() != before })
		requireAtRest(t, late.Process.Pid)
	}
	require.NoError(t, echo(dial(t, plugin.Address), 1, 1000))
}

func TestWithoutPtraceRunDegradesOrFailsClosed(t *testing.T) {
	t.Parallel()
	b := harness.New(t, 150)
	tf := terraform(b, harness.LocalFile)
	for _, mode := range [][]string{nil, flags("--wrapper", harness.Shim(t)+" wrap --log warn")} {
		require.Contains(t, b.Must(denying(t, "ptrace", b.Shim(mode, tf, "validate")...)...).Stderr,
			"going on as --no-wrap: ptrace is refused")
	}
	for _, mode := range [][]string{flags("--wrapper", "env"), flags("--offline", "*"), flags("--tmpfs")} {
		r := b.Run(denying(t, "ptrace", b.Shim(mode, tf, "version")...)...)
		require.Equal(t, harness.Result{Stderr: r.Stderr, Status: 125}, r)
		require.Contains(t, r.Stderr, "seccomp profile allow ptrace")
	}
}

func TestAKernelThatCantWaitForTraceesIsNamed(t *testing.T) {
	t.Parallel()
	b := harness.New(t, 150)
	r := b.Must(denying(t, "waitid", b.Shim(nil, terraform(b, harness.LocalFile), "version")...)...)
	require.Regexp(t, `going on as --no-wrap: tracing failed \(waitid: .*\n.*Linux 4.7`, r.Stderr)
	require.Equal(t, 125, b.Run(denying(t, "waitid", b.Shim(flags("--offline=*"), "true")...)...).Status)
}

func TestWithoutFastAccessToMemoryPtraceDoes(t *testing.T) {
	t.Parallel()
	b := harness.New(t, 150)
	argv := denying(t, "process_vm_readv", denying(t, "process_vm_writev", fakeHost(b, nil, harness.Fake(t))...)...)
	require.Contains(t, b.Must(argv...).Stdout, "|@plugin-shim-")
}

// Go starts threads for each processor, so the test keeps to two.
func TestSixAliasesFitWhereTheyFitBare(t *testing.T) {
	t.Parallel()
	b, tf := harness.NewAs(t, harness.SoleUser(t, 40005), 40), harness.NewTerraform(t) // a limit of its own
	var config strings.Builder
	for i := range 6 {
		fmt.Fprintf(&config, `provider "external" { alias = "a%d" }
data "external" "d%[1]d" {
  provider = external.a%[1]d
  program  = ["sh", "-c", ": >%[1]d; read -r go <go; echo {}"]
}
`, i)
	}
	b.InitWith(tf, config.String(), "external")
	b.Must("mkfifo", "go")
	b.Setenv("GOMAXPROCS=2")
	limit := func(tasks int, argv ...string) []string {
		return append([]string{"prlimit", fmt.Sprint("--nproc=", tasks)}, argv...)
	}
	for _, plan := range [][]string{{tf, "plan"}, b.Shim(nil, tf, "plan")} {
		host := b.Start(limit(160, plan...)...)
		harness.Eventually(t, "not all six run at once", func() bool {
			return b.Command("ls", "0", "1", "2", "3", "4", "5").Run() == nil
		})
		b.Start("sh", "-c", "rm 0 1 2 3 4 5; exec 3<>go; seq 6 >&3; exec cat")
		require.Zero(t, host.Status(), &host.Errors)
	}

	// At each lower limit, a launch works or the limit is named, by shim or by Go.
	b = harness.NewAs(t, harness.SoleUser(t, 40006), 40)
	var byShim int
	for tasks := 1; tasks <= 24; tasks++ {
		r := b.Run(limit(tasks, harness.Shim(t), "wrap", b.Script("plugin", "exec "+harness.Fake(t)+" try nothing"))...)
		require.Regexp(t, `ulimit -u|saying: <nil>`, r.Text(), tasks)
		byShim += strings.Count(r.Stdout, fmt.Sprint("ulimit -u is ", tasks))
		b.RequireNoSurvivors()
	}
	require.NotZero(t, byShim)

	r := b.Run(limit(60, harness.Shim(t), "wrap",
		b.Script("plugin", "echo 'runtime: failed to create new OS thread' >&2; exit 2"))...)
	require.Regexp(t, `ulimit -u is 60.* shim itself uses \d+\); .*shim's own threads .* --no-wrap`, r.Stdout)
	require.NotContains(t, r.Stdout, "parallelism")
}

func TestTheWatcherStaysWithinItsDescriptors(t *testing.T) {
	t.Parallel()
	b := harness.New(t, 150)
	host := b.Shim(append(flags("--host=fake"), toFile...), harness.Fake(t), "impatient", "80", harness.Fake(t))
	require.Empty(t, b.Must(append([]string{"prlimit", "--nofile=64"}, host...)...).Stderr)
	require.Equal(t, [2]int{80, 0}, [2]int{costs(b)[0].Launches, costs(b)[0].Failures})
}

func TestWithoutSpliceTheRelayCopies(t *testing.T) {
	t.Parallel()
	b := harness.New(t, 150)
	argv := []string{harness.Shim(t), harness.Fake(t), "-once"}
	for _, argv := range [][]string{
		denying(t, "splice", argv...),
		// In mid-stream, with bytes in the pipe.
		slices.Concat([]string{
			harness.Need(t, "strace"), "-f", "-o", "/dev/null", "-e", "trace=splice", "-e", "inject=splice:error=EINVAL:when=2+",
		}, argv),
	} {
		wrapper := b.Start(argv...)
		require.NoError(t, echo(dial(t, wrapper.Plugin().Address), 1, 8<<20))
		require.Zero(t, wrapper.Status())
		require.Contains(t, wrapper.Errors.String(), "copying instead of splicing")
	}
}

func TestAPeerThatNeverReadsCostsNothingAndLosesNothing(t *testing.T) {
	t.Parallel()
	wrapper, plugin := harness.New(t, 150).Wrap(nil)
	stalled, sent := dial(t, plugin.Address), 0
	for err := error(nil); err == nil || sent == 0; {
		require.NoError(t, stalled.SetWriteDeadline(time.Now().Add(200*time.Millisecond)))
		var n int
		n, err = stalled.Write(make([]byte, 1<<20))
		sent += n
	}
	requireAtRest(t, wrapper.Process.Pid)
	require.NoError(t, echo(dial(t, plugin.Address), 1, 1<<20))
	require.NoError(t, stalled.CloseWrite())
	got, err := io.Copy(io.Discard, stalled)
	require.NoError(t, err)
	require.EqualValues(t, sent, got)
}
