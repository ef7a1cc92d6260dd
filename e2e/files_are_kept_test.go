package e2e

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

func TestAPluginsFilesOutliveItAndEverySweep(t *testing.T) {
	t.Parallel()
	for _, sig := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
		b := harness.New(t, 150)
		live := b.Start(harness.Shim(t), b.Script("live", "exec "+harness.Fake(t))).Plugin()
		wrapper := b.Start(harness.Shim(t), b.Script("another",
			`(cd "$TMPDIR"; echo data >archive.zip; : >plugin1; mkdir empty; ln -s `+live.Socket+` plugin2; ln -s `+live.Tmp+
				` ../zzzzzz); exec `+harness.Fake(t)))
		plugin := wrapper.Plugin()
		require.NoError(t, wrapper.Process.Signal(sig))
		wrapper.Status()
		harness.Eventually(t, "the plugin survives", func() bool { return !harness.Alive(plugin.Pid) })
		harness.Eventually(t, "its socket stays", func() bool {
			b.Must(fakeHost(b, nil, harness.Fake(t))...)
			return !exists(plugin.Socket)()
		})

		require.Equal(t, []string{"archive.zip", "empty", "plugin1", "plugin2"}, harness.Tree(plugin.Tmp))
		require.Equal(t, []string{filepath.Base(live.Socket)}, harness.Tree(live.Tmp))
	}
}

func TestALiveDirectoryIsLockedAgainstTempCleaners(t *testing.T) {
	t.Parallel()
	_, plugin := harness.New(t, 150).Wrap(nil)
	dir, err := os.Open(plugin.Tmp)
	require.NoError(t, err)
	require.ErrorIs(t, syscall.Flock(int(dir.Fd()), syscall.LOCK_EX|syscall.LOCK_NB), syscall.EWOULDBLOCK)
	require.NoError(t, dir.Close())
}
