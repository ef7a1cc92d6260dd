package portable

import (
	"syscall"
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
	pid := command.Process.Pid
	watcher := harness.Watcher(pid)
	require.Positive(t, watcher)
	require.NoError(t, syscall.Kill(watcher, syscall.SIGKILL))
	harness.Eventually(t, "nothing traces it", func() bool { return !harness.Alive(watcher) && harness.Watcher(pid) != 0 })
	require.NoError(t, command.Input.Close())
	require.Equal(t, 125, command.Status())
}
