package e2e

import (
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/internal/harness"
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
	harness.Eventually(t, "no cause is logged", func() bool { return strings.Contains(wrapper.Errors.String(), "too many open files") })
	requireAtRest(t, wrapper.Process.Pid)
	var wg sync.WaitGroup
	for i, conn := range conns {
		wg.Go(func() { assert.NoError(t, echo(conn, uint64(i), 500_000)) })
	}
	wg.Wait()
}

func TestEveryDescriptorLimitWorksOrNamesItself(t *testing.T) {
	t.Parallel()
	b := harness.New(t, 150)
	for limit := 10; limit < 26; limit++ {
		r := b.Run(append([]string{harness.Fake(t), "host", "-bytes=300000"}, limited(t, limit)...)...)
		if r.Status != 0 {
			require.Less(t, limit, 20, r.Text())
			require.Contains(t, r.Text(), "too many open files", limit)
		}
	}
}

func TestOutOfPipeQuotaTheRelayStillDelivers(t *testing.T) {
	t.Parallel()
	b := harness.NewAs(t, 40004, 150) // a quota of its own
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
		return append([]string{harness.Need(t, "unshare"), "-rm", "sh", "-c", `mount -t tmpfs -o nr_inodes=1 full "$TMPDIR" && exec "$@"`, "sh"}, argv...)
	}
	require.Empty(t, b.Must(onFullDisk(b.Shim(nil, terraform(b, harness.LocalFile), "validate")...)...).Stderr)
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
	require.NoError(t, late.Process.Signal(os.Interrupt))
	requireAtRest(t, late.Process.Pid)
	require.NoError(t, echo(dial(t, plugin.Address), 1, 1000))
}

func TestWithoutPtraceRunDegradesOrFailsClosed(t *testing.T) {
	t.Parallel()
	b := harness.New(t, 150)
	tf := terraform(b, harness.LocalFile)
	for _, mode := range [][]string{nil, flags("--wrapper", harness.Shim(t)+" wrap --log warn")} {
		require.Contains(t, b.Must(denying(t, "ptrace", b.Shim(mode, tf, "validate")...)...).Stderr, "going on as --no-wrap: ptrace is refused")
	}
	for _, mode := range [][]string{flags("--wrapper", "env"), flags("--offline", "*"), flags("--tmpfs")} {
		r := b.Run(denying(t, "ptrace", b.Shim(mode, tf, "version")...)...)
		require.Equal(t, harness.Result{Stderr: r.Stderr, Status: 125}, r)
		require.Contains(t, r.Stderr, "seccomp profile allow ptrace")
	}
}

func TestWithoutSpliceTheRelayCopies(t *testing.T) {
	t.Parallel()
	b := harness.New(t, 150)
	argv := []string{harness.Shim(t), harness.Fake(t), "-once"}
	for _, argv := range [][]string{
		denying(t, "splice", argv...),
		// In mid-stream, with bytes in the pipe.
		slices.Concat([]string{harness.Need(t, "strace"), "-f", "-o", "/dev/null", "-e", "trace=splice", "-e", "inject=splice:error=EINVAL:when=2+"}, argv),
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
