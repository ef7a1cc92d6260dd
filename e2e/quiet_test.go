package e2e

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

// Atlantis saves stdout and stderr together.
func TestNoWarningCorruptsACommandsData(t *testing.T) {
	t.Parallel()
	b := harness.NewAs(t, harness.Unprivileged(), 40)
	tf := terraform(b, harness.LocalFile)
	// run warns of the rule, and the watcher of the pattern.
	mode := append(withPolicy(b, "match = '*'\nwrite = ['.']\nconnect = []"), "--offline=no/such")
	warned := b.Must(b.Shim(mode, tf, "plan", "-out=plan")...).Stderr
	require.Contains(t, warned, "lets a plugin change")
	require.Contains(t, warned, "matched no plugin")

	for _, command := range []string{"show -json plan", "validate -json", "providers schema -json", "output -json"} {
		r := b.Must(b.Shim(mode, append([]string{tf}, strings.Fields(command)...)...)...)
		require.True(t, json.Valid([]byte(r.Stdout+r.Stderr)), "%s: %s", command, r.Stderr)
	}
	require.Empty(t, b.Must(b.Shim(mode, tf, "graph")...).Stderr)
	require.Equal(t, warned, b.Must(b.Shim(append(mode, "--log=warn"), tf, "show", "-json", "plan")...).Stderr)

	b.Setenv("LONG=" + strings.Repeat("d", 4000))
	failed := b.Run(b.Shim(withPolicy(b, largeRule("$LONG/%d", 32<<10)), tf, "show", "-json", "plan")...)
	require.Equal(t, 1, failed.Status)
	require.Contains(t, failed.Stderr, "its rule takes", "a warning may say why the host has failed")
}
