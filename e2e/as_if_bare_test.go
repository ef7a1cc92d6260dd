package e2e

import (
	"os"
	"slices"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

func TestTheHostsEndIsItsOwn(t *testing.T) {
	t.Parallel()
	b := harness.New(t, 150)
	for _, script := range []string{
		"exit 0", "exit 42", "kill -TERM $$", "kill -KILL $$", "kill -TRAP $$", "ulimit -c 0; kill -SEGV $$",
	} {
		bare, traced := b.Command("sh", "-c", script), b.Command(b.Shim(flags("--host", "sh"), "sh", "-c", script)...)
		_, _ = bare.Run(), traced.Run()
		require.Equal(t, bare.ProcessState.String(), traced.ProcessState.String())
	}
}

func TestNothingHangs(t *testing.T) {
	t.Parallel()
	b := harness.New(t, 150)
	validate := b.Shim(nil, terraform(b, harness.LocalFile), "validate", "-no-color")
	captured := append([]string{"sh", "-c", `out=$("$@" 2>&1 3>&1); echo "$out"`, "sh"}, validate...)
	require.Contains(t, b.Must(captured...).Stdout, "Success")
	require.Zero(t, b.Run(b.Shim(flags("--host", "fake"), harness.Fake(t), "wait-all")...).Status)

	asPid1 := []string{
		harness.Need(t, "bwrap"), "--dev-bind", "/", "/", "--unshare-pid", "--as-pid-1", "--proc", "/proc", "--",
	}
	require.Empty(t, b.Must(slices.Concat(asPid1, validate)...).Stderr)
	require.Contains(t, b.Must(slices.Concat(asPid1, fakeHost(b, nil, harness.Fake(t)))...).Stdout, "|@plugin-shim-")
	b.RequireCleanTmp()
}

func TestThePluginInheritsWhatItWouldBare(t *testing.T) {
	t.Parallel()
	b := harness.New(t, 150)
	b.Write("input", "")
	plugin := b.Script("plugin", `exec >state; pwd; umask; ulimit -Sn; ulimit -Ss
readlink /proc/$$/fd/0 /proc/$$/fd/7; ls /proc/$$/fd
cut -d' ' -f5,6 /proc/$$/stat; grep -E 'SigIgn|SigBlk|NoNewPrivs|TracerPid|Cpus_allowed_list' /proc/self/status`)
	state := func(prefix ...string) string {
		_ = os.Remove(b.Path("state"))
		b.Must(slices.Concat([]string{
			"sh", "-c", `umask 027; ulimit -Sn 500; trap '' HUP INT; exec "$@" <input 7<input`, "sh",
		}, prefix, []string{plugin})...)
		return b.Read("state")
	}
	bare := state()
	require.Contains(t, bare, "0027\n500\n")
	require.Equal(t, bare, state(harness.Shim(t)))
	require.Equal(t, bare, state(harness.Shim(t), "wrap", "--offline", "*"))
}

func TestTheWrapperForwardsSignalsButNotCtrlC(t *testing.T) {
	t.Parallel()
	wrapper, plugin := harness.New(t, 150).Wrap(nil, "-signals")
	for _, sig := range []syscall.Signal{
		syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT, syscall.SIGUSR1, syscall.SIGUSR2,
	} {
		for _, sent := range []syscall.Signal{syscall.SIGINT, syscall.SIGPIPE, sig} {
			require.NoError(t, wrapper.Process.Signal(sent))
		}
		require.Equal(t, sig.String(), wrapper.Line())
	}
	require.NoError(t, echo(dial(t, plugin.Address), 1, 10))
}
