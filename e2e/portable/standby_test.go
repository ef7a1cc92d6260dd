package portable

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

// The standby is no ancestor of the command, so Yama lets it trace only because the command has named it.
func TestAnAuditsStandbyMayTraceTheCommand(t *testing.T) {
	t.Parallel()
	b := harness.NewAs(t, harness.Unprivileged(), 40)
	command := b.Start(b.Shim([]string{"--audit", "policy.toml"}, "sh", "-c", "echo; read -r line; exit 0")...)
	command.Line()
	harness.KillAuditsWatcher(t, command.Process.Pid)
	require.NoError(t, command.Input.Close())
	require.Equal(t, 125, command.Status())
}
