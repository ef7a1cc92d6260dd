package launcher_test

import (
	"bufio"
	"io"
	"net"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
	"github.com/plugin-shim/plugin-shim/internal/command/settings"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/policy"
	"github.com/plugin-shim/plugin-shim/internal/sys/environ"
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
	quitter := b.Script("quitter", "exit 3")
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
		{quitter, launcher.Options{Policy: b.Write("policy.toml", "version = 1")}, launcher.ErrNotAllowed, 125},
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
	require.ErrorIs(t, launcher.Exec(command(b, quitter), launcher.Options{Offline: []string{"quitter"}}), launcher.ErrNotIsolated)
}

// As when a provisioner, which is not traced, starts a Go host.
func TestAnEnclosingRunsIsolationApplies(t *testing.T) {
	b := harness.New(t, 40)
	outer := settings.Config{Offline: []policy.Pattern{"plugin"}, Run: settings.Run{Self: harness.Shim(t)}}
	entry := outer.HostEnv(nil)[0]
	t.Setenv(environ.Key(entry), strings.TrimPrefix(entry, environ.Key(entry)+"="))
	plugin, err := launcher.Start(command(b, b.Script("plugin", "readlink /proc/self/ns/net >&2; exit 1")), launcher.Options{})
	require.NoError(t, err)
	_, err = plugin.Wait()
	own, _ := os.Readlink("/proc/self/ns/net")
	require.ErrorContains(t, err, "net:[")
	require.NotContains(t, err.Error(), own)
}
