package e2e

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/internal/harness"
)

func TestAPluginsFilesOutliveItAndEverySweep(t *testing.T) {
	t.Parallel()
	for _, sig := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
		b := harness.New(t, 150)
		_, live := b.Wrap(nil)
		wrapper := b.Start(harness.Shim(t), b.Script("plugin",
			`(cd "$TMPDIR"; echo data >archive.zip; : >plugin1; mkdir empty; ln -s `+live.Socket+` plugin2; ln -s `+live.Tmp+` ../zzzzzz); exec `+harness.Fake(t)))
		plugin := wrapper.Plugin()
		require.NoError(t, wrapper.Process.Signal(sig))
		wrapper.Status()
		b.Must(fakeHost(b, nil, harness.Fake(t))...)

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
