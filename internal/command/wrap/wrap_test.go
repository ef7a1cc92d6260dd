package wrap

import (
	"bufio"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/command/settings"
	"github.com/plugin-shim/plugin-shim/internal/command/watch"
	"github.com/plugin-shim/plugin-shim/internal/launch"
	"github.com/plugin-shim/plugin-shim/internal/launch/options"
	"github.com/plugin-shim/plugin-shim/internal/sys/wire"
)

// The test binary is the wrapper and its keeper too.
func TestMain(m *testing.M) {
	switch append(os.Args, "")[1] {
	case "wrap":
		os.Exit(Main(nil, os.Args[2:]))
	case "redirected":
		os.Exit(Redirected(os.Args[2:]))
	case launch.KeeperCommand:
		_ = launch.KeeperMain(os.Args[2:], watch.PostUsage)
	default:
		os.Exit(m.Run())
	}
}

func wrapper(t *testing.T, env []string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), os.Args[0], args...)
	cmd.Env = append([]string{"PATH=/usr/bin:/bin", "TMPDIR=" + t.TempDir()}, env...)
	return cmd
}

func TestAFailureTakesThePlaceOfTheHandshake(t *testing.T) {
	for cause, c := range map[string]struct {
		env, args []string
		status    int
	}{
		"is not on PATH":           {nil, []string{"wrap", "no-such-plugin"}, 127},
		"is a directory":           {nil, []string{"wrap", "/"}, 126},
		"exited with status 3":     {nil, []string{"wrap", "sh", "-c", "exit 3"}, 3},
		"SHIM_TRANSPORT":           {[]string{"SHIM_TRANSPORT=post"}, []string{"wrap", "true"}, 125},
		"SHIM_POLICY: it is empty": {[]string{"SHIM_POLICY= "}, []string{"wrap", "true"}, 125},
		"another build": {
			[]string{ofAnotherBuild(settings.Config{Options: options.Options{Tmpfs: true}})},
			[]string{"redirected", "true"}, 125,
		},
	} {
		cmd := wrapper(t, c.env, c.args...)
		stdout, _ := cmd.Output()
		require.Regexp(t, `^shim: .*`+cause+`.*\n$`, string(stdout))
		require.Equal(t, c.status, cmd.ProcessState.ExitCode(), cause)
	}
}

func TestAFailureIsShownOnceWhereStdoutIsStderr(t *testing.T) {
	both, _ := wrapper(t, nil, "wrap", "no-such-plugin").CombinedOutput()
	require.Equal(t, 1, strings.Count(string(both), "is not on PATH"))
}

func TestARedirectedPluginGetsItsHostsNameForItAndNoSettings(t *testing.T) {
	message := settings.MessageVar + "=" + settings.Message{Argv0: "caf\xe9"}.Encode()
	stdout, err := wrapper(t, []string{message}, "redirected", "sh", "-c",
		`echo '1|5|tcp|:1'; echo "$0 ${`+settings.MessageVar+`-unset}"`).Output()
	require.NoError(t, err)
	require.Equal(t, "1|5|tcp|:1\ncaf\xe9 unset\n", string(stdout))
}

func TestEverySignalButSIGINTIsForwarded(t *testing.T) {
	const script = `for s in INT TERM QUIT USR1 USR2; do trap "echo SIG$s" $s; done; echo '1|5|tcp|:1'; while :; ` +
		`do sleep 0.01; done`
	cmd := wrapper(t, nil, "wrap", "sh", "-c", script)
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // the end of the test's context has killed it
	lines := bufio.NewScanner(stdout)
	require.True(t, lines.Scan())
	for _, sig := range []unix.Signal{unix.SIGUSR1, unix.SIGTERM, unix.SIGQUIT, unix.SIGUSR2} {
		require.NoError(t, cmd.Process.Signal(unix.SIGINT))
		require.NoError(t, cmd.Process.Signal(sig))
		require.True(t, lines.Scan())
		require.Equal(t, unix.SignalName(sig), lines.Text())
	}
}

// ofAnotherBuild returns the variable with which another build's watcher would start a wrapper.
func ofAnotherBuild(c settings.Config) string {
	return settings.MessageVar + "=" + strings.Replace(settings.Message{Config: c}.Encode(), wire.Build(), "0", 1)
}

func TestAPluginStartsBareIfShimWasReplacedAndNothingDependsOnIt(t *testing.T) {
	stdout, err := wrapper(t, []string{ofAnotherBuild(settings.Config{})}, "redirected", "/usr/bin/env").Output()
	require.NoError(t, err)
	require.Regexp(t, "^PATH=.*\nTMPDIR=.*\n$", string(stdout))
}
