package e2e

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

func TestNewConnectionsWorkAfterACleanerTookEverything(t *testing.T) {
	t.Parallel()
	b := harness.New(t, 150)
	_, plugin := b.Wrap(nil)
	require.NoError(t, os.RemoveAll(b.Tmp))
	require.NoError(t, os.Remove(filepath.Join(plugin.Tmp, "../..")), "the alias")
	require.NoFileExists(t, plugin.Socket)
	require.NoError(t, echo(dial(t, plugin.Address), 1, 1<<20))
}
