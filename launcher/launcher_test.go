package launcher_test

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
	"github.com/plugin-shim/plugin-shim/launcher"
)

func TestMain(m *testing.M) { harness.Main(m) }

func command(b *harness.Box, path string) *exec.Cmd { return &exec.Cmd{Path: path, Env: b.Env} }

func TestAPluginsLife(t *testing.T) {
	b := harness.New(t, 150)
	output, stdout := io.Pipe()
	cmd := command(b, harness.Fake(t))
	cmd.Stdout = stdout
	plugin, err := launcher.Start(cmd, launcher.Options{})
	require.NoError(t, err)
	line, err := bufio.NewReader(output).ReadString('\n')
	require.NoError(t, err)
	require.NoError(t, output.Close())
	require.Equal(t, os.Getpid(), harness.ProcInt(plugin.Pid(), "PPid"))

	address := strings.Split(line, "|")[3]
	b.Must(harness.Fake(t), "dial", "unix", address)
	plugin.Stop()
	status, err := plugin.Wait()
	require.NoError(t, err)
	require.Equal(t, 128+15, status)
	b.RequireCleanTmp()

	_, err = net.Dial("unix", address)
	require.ErrorContains(t, err, "refused")
	_, err = net.Listen("unix", address)
	require.ErrorContains(t, err, "in use", "until the Plugin is collected")
	require.Positive(t, plugin.Pid())
}

func TestErrorsCanBeToldApart(t *testing.T) {
	b := harness.New(t, 40)
	quitter, isolated := b.Script("quitter", "exit 3"), launcher.Options{Offline: []string{"*"}, Helper: harness.Shim(t)}
	for _, c := range []struct {
		path   string
		opts   launcher.Options
		want   error
		status int
	}{
		{"/missing", launcher.Options{}, launcher.ErrNotFound, 127},
		{b.Write("page", "<html>"), launcher.Options{}, launcher.ErrCantExecute, 126},
		{quitter, launcher.Options{}, launcher.ErrNoHandshake, 3},
		{quitter, launcher.Options{Dir: "/missing"}, launcher.ErrNoTempDir, 125},
		{quitter, launcher.Options{Tmpfs: true, Helper: "/missing"}, launcher.ErrNotIsolated, 125},
		{quitter, launcher.Options{Tmpfs: true, Helper: "/bin/true"}, launcher.ErrNotIsolated, 125},
		{"/missing", isolated, launcher.ErrNotFound, 127},
		{quitter, isolated, launcher.ErrNoHandshake, 3},
		{
			quitter, launcher.Options{Policy: b.Write("policy.toml", "version = 1"), Helper: harness.Shim(t)},
			launcher.ErrNotAllowed, 125,
		},
	} {
		plugin, err := launcher.Start(command(b, c.path), c.opts)
		if err == nil {
			_, err = plugin.Wait()
		}
		require.ErrorIs(t, err, c.want)
		var explained *launcher.Error
		require.ErrorAs(t, err, &explained)
		require.Equal(t, c.status, explained.Status, err)
		require.True(t, strings.HasPrefix(err.Error(), explained.Cause))
	}
	require.ErrorIs(t, launcher.Exec(command(b, quitter), launcher.Options{Offline: []string{"quitter"}}),
		launcher.ErrNotIsolated)
}

// As when a provisioner, which is not traced, starts a Go host.
func TestAnEnclosingRunsIsolationApplies(t *testing.T) {
	b := harness.New(t, 40)
	for entry := range strings.SplitSeq(b.Must(b.Shim([]string{"--offline=plugin"}, "env", "-0")...).Stdout, "\x00") {
		if key, value, _ := strings.Cut(entry, "="); strings.HasPrefix(key, "SHIM_") {
			t.Setenv(key, value)
		}
	}
	plugin, err := launcher.Start(command(b, b.Script("plugin", "readlink /proc/self/ns/net >&2; exit 1")),
		launcher.Options{})
	require.NoError(t, err)
	_, err = plugin.Wait()
	own, _ := os.Readlink("/proc/self/ns/net")
	require.ErrorContains(t, err, "net:[")
	require.NotContains(t, err.Error(), own)
}

func TestAnIsolatedPluginGetsItsCommandAndItsSignals(t *testing.T) {
	b := harness.New(t, 150)
	extra, err := os.Open(b.Write("extra", "from a file"))
	require.NoError(t, err)
	output, stdout := io.Pipe()
	script := fmt.Sprintf(`echo "$0 $OWN $(pwd) $(cat <&3)" >seen; exec %s -signals`, harness.Fake(t))
	cmd := &exec.Cmd{
		Path: "/bin/sh", Args: []string{"caf\xe9", "-c", script}, Dir: b.Dir, Env: append(b.Env, "OWN=\xff"),
		ExtraFiles: []*os.File{extra}, Stdout: stdout,
	}
	plugin, err := launcher.Start(cmd, launcher.Options{Offline: []string{"*"}, Helper: harness.Shim(t)})
	require.NoError(t, err)
	lines := bufio.NewScanner(output)
	next := func() string { require.True(t, lines.Scan()); return lines.Text() }
	b.Must(harness.Fake(t), "dial", "unix", strings.Split(next(), "|")[3])
	require.Equal(t, strconv.Itoa(plugin.Pid()), strings.Fields(next())[0])
	require.Equal(t, "caf\xe9 \xff "+b.Dir+" from a file\n", b.Read("seen"))

	plugin.Signal(syscall.SIGINT)
	require.Equal(t, "interrupt", next())
	plugin.Signal(syscall.SIGKILL)
	status, err := plugin.Wait()
	require.NoError(t, err)
	require.Equal(t, 128+9, status)
	b.RequireCleanTmp()
}
