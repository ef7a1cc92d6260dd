package launcher_test

import (
	"bufio"
	"bytes"
	"context"
	"io"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
	"github.com/plugin-shim/plugin-shim/launcher"
)

// bothWays runs a test on a plugin of this process, and on one that starts through the shim binary.
func bothWays(t *testing.T, test func(t *testing.T, b *harness.Box, opts launcher.Options)) {
	for name, opts := range map[string]launcher.Options{
		"here": {}, "isolated": {Offline: []string{"*"}, Helper: harness.Shim(t)},
	} {
		t.Run(name, func(t *testing.T) { t.Parallel(); test(t, harness.New(t, 150), opts) })
	}
}

// shell returns a command whose script finds the fake plugin in $0.
func shell(ctx context.Context, b *harness.Box, script string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, "/bin/sh", "-c", script, harness.Fake(b.T))
	cmd.Env = b.Env
	return cmd
}

// serve starts the fake plugin, and returns the pid of the process that serves.
func serve(t *testing.T, cmd *exec.Cmd, opts launcher.Options) (*launcher.Plugin, int, *bufio.Scanner) {
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)
	plugin, err := launcher.Start(cmd, opts)
	require.NoError(t, err)
	lines := bufio.NewScanner(stdout)
	require.True(t, lines.Scan(), "the handshake")
	require.True(t, lines.Scan())
	pid, err := strconv.Atoi(strings.Fields(lines.Text())[0])
	require.NoError(t, err)
	server, _ := os.FindProcess(pid)
	t.Cleanup(func() { _ = server.Kill() })
	return plugin, pid, lines
}

// soon fails the test if f hangs.
func soon(t *testing.T, f func()) {
	var returned atomic.Bool
	go func() { f(); returned.Store(true) }()
	harness.Eventually(t, "it hangs", returned.Load)
}

func wait(t *testing.T, plugin *launcher.Plugin) (status int, err error) {
	soon(t, func() { status, err = plugin.Wait() })
	return status, err
}

func requireEnds(t *testing.T, pid int) {
	harness.Eventually(t, "the plugin still runs", func() bool { return !harness.Alive(pid) })
}

// slowBuffer loses one of two writes that overlap.
type slowBuffer struct{ text string }

func (s *slowBuffer) Write(chunk []byte) (int, error) {
	before := s.text
	time.Sleep(2 * time.Millisecond)
	s.text = before + string(chunk)
	return len(chunk), nil
}

func TestOneWriterForBothStreamsLosesNothing(t *testing.T) {
	bothWays(t, func(t *testing.T, b *harness.Box, opts launcher.Options) {
		var both slowBuffer
		cmd := shell(t.Context(), b, `echo '1|5|unix|/none|grpc|'; yes \< | head -90000 & yes \> | head -90000 >&2; wait`)
		cmd.Stdout, cmd.Stderr = &both, &both
		plugin, err := launcher.Start(cmd, opts)
		require.NoError(t, err)
		_, err = wait(t, plugin)
		require.NoError(t, err)
		require.Equal(t, []int{90000, 90000}, []int{strings.Count(both.text, "<"), strings.Count(both.text, ">")})
	})
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(chunk []byte) (int, error) { return f(chunk) }

func TestAnyReaderAndAnyWriterWillDo(t *testing.T) {
	bothWays(t, func(t *testing.T, b *harness.Box, opts launcher.Options) {
		var stderr bytes.Buffer
		cmd := shell(t.Context(), b, "cat >&2; exit 3")
		cmd.Stdin = strings.NewReader("input")
		cmd.Stdout, cmd.Stderr = writerFunc(io.Discard.Write), writerFunc(stderr.Write)
		plugin, err := launcher.Start(cmd, opts)
		require.NoError(t, err)
		require.Equal(t, plugin.Pid(), cmd.Process.Pid)
		status, _ := wait(t, plugin)
		require.Equal(t, 3, status)
		require.Equal(t, "input", stderr.String())
	})
}

func TestPipesEndWhenThePluginDiesBeforeItsHandshake(t *testing.T) {
	bothWays(t, func(t *testing.T, b *harness.Box, opts launcher.Options) {
		cmd := shell(t.Context(), b, "cat >&2; exit 3")
		stdin, _ := cmd.StdinPipe()
		stdout, _ := cmd.StdoutPipe()
		stderr, _ := cmd.StderrPipe()
		plugin, err := launcher.Start(cmd, opts)
		require.NoError(t, err)
		_, _ = io.WriteString(stdin, "no licence")
		require.NoError(t, stdin.Close())
		var printed, complained []byte
		soon(t, func() { printed, _ = io.ReadAll(stdout); complained, _ = io.ReadAll(stderr) })
		require.Empty(t, printed)
		require.Equal(t, "no licence", string(complained))
		_, err = wait(t, plugin)
		require.ErrorIs(t, err, launcher.ErrNoHandshake)
		require.ErrorIs(t, stdout.Close(), os.ErrClosed, "Wait closes it")
	})
}

func TestPipesEndWhenThePluginCantStart(t *testing.T) {
	bothWays(t, func(t *testing.T, b *harness.Box, opts launcher.Options) {
		cmd := command(b, "/missing")
		stdout, _ := cmd.StdoutPipe()
		_, err := launcher.Start(cmd, opts)
		require.ErrorIs(t, err, launcher.ErrNotFound)
		soon(t, func() { _, err = io.ReadAll(stdout) })
		require.ErrorIs(t, err, os.ErrClosed)
	})
}

func TestTheCallerMayCloseItsFileAfterStart(t *testing.T) {
	bothWays(t, func(t *testing.T, b *harness.Box, opts launcher.Options) {
		r, w, err := os.Pipe()
		require.NoError(t, err)
		cmd := shell(t.Context(), b, "read go; echo late >&2")
		stdin, _ := cmd.StdinPipe()
		cmd.Stderr = w
		plugin, err := launcher.Start(cmd, opts)
		require.NoError(t, err)
		_, _ = w.Close(), stdin.Close()
		var complained []byte
		soon(t, func() { complained, _ = io.ReadAll(r) })
		require.Equal(t, "late\n", string(complained))
		_, _ = wait(t, plugin)
	})
}

var scripts = map[string]string{
	"exec": `exec "$0"`, "foreground": `"$0"; true`, "background": `"$0" &`, "orphan": `("$0" &); exec sleep 1000`,
}

func TestEachWayToEndAPluginReachesItBehindAScript(t *testing.T) {
	for name, script := range scripts {
		t.Run(name, func(t *testing.T) {
			bothWays(t, func(t *testing.T, b *harness.Box, opts launcher.Options) {
				opts.Notify = func(err error) { t.Error(err) }
				for _, way := range []string{"Stop", "Signal", "cancel"} {
					ctx, cancel := context.WithCancel(t.Context())
					plugin, server, _ := serve(t, shell(ctx, b, script), opts)
					if name == "background" {
						requireEnds(t, plugin.Pid())
					}
					var want error
					switch way {
					case "Stop":
						plugin.Stop()
					case "Signal":
						plugin.Signal(syscall.SIGKILL)
					case "cancel":
						cancel()
						want = context.Canceled
					}
					_, err := wait(t, plugin)
					cancel()
					require.ErrorIs(t, err, want, way)
					requireEnds(t, server)
					b.RequireCleanTmp()
				}
			})
		})
	}
}

func TestANumberThatIsNoSignalIsNotSent(t *testing.T) {
	bothWays(t, func(t *testing.T, b *harness.Box, opts launcher.Options) {
		plugin, _, _ := serve(t, shell(t.Context(), b, `exec "$0"`), opts)
		for _, sig := range []syscall.Signal{255, 256 + syscall.SIGKILL, -1, 0, syscall.SIGTERM} {
			plugin.Signal(sig)
		}
		status, err := wait(t, plugin)
		require.NoError(t, err)
		require.Equal(t, 128+15, status)
	})
}

func TestAScriptThatFailsTakesItsPluginAlong(t *testing.T) {
	bothWays(t, func(t *testing.T, b *harness.Box, opts launcher.Options) {
		cmd := shell(t.Context(), b, `"$0" & read go; exit 3`)
		stdin, _ := cmd.StdinPipe()
		plugin, server, _ := serve(t, cmd, opts)
		require.NoError(t, stdin.Close())
		status, _ := wait(t, plugin)
		require.Equal(t, 3, status)
		requireEnds(t, server)
	})
}

func TestCancelAndWaitDelayAreTheCallers(t *testing.T) {
	bothWays(t, func(t *testing.T, b *harness.Box, opts launcher.Options) {
		ctx, cancel := context.WithCancel(t.Context())
		cmd := shell(ctx, b, `exec "$0" -signals`)
		heard := make(chan string, 1)
		var lines *bufio.Scanner
		cmd.WaitDelay, cmd.Cancel = 10*time.Millisecond, func() error {
			defer func() { lines.Scan(); heard <- lines.Text() }()
			return cmd.Process.Signal(os.Interrupt)
		}
		plugin, _, lines := serve(t, cmd, opts)
		cancel()
		status, err := wait(t, plugin)
		require.ErrorIs(t, err, context.Canceled)
		require.Equal(t, 128+9, status)
		require.Equal(t, "interrupt", <-heard)

		_, err = launcher.Start(shell(ctx, b, `exec "$0"`), opts)
		require.ErrorIs(t, err, context.Canceled, "it is too late to start")
	})
}
