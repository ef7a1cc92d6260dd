package compat

import (
	"encoding/json"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

// The second host checks that the saved pid is the one that serves, and ends it.
func TestKeepOrphansLetsAHostReattach(t *testing.T) {
	t.Parallel()
	for _, plugin := range []version{rev2017, v149, v180} {
		t.Run(plugin.String(), func(t *testing.T) {
			t.Parallel()
			b := harness.New(t, longTmp)
			flags := append(v180.hostFlag(), "--keep-orphans")
			detach := []string{v180.host(t), "-detach", "saved.json", plugin.plugin(t)}
			requireStartFailure(t, b.Run(detach...))

			b.Must(b.Shim(flags, detach...)...)
			var saved struct{ Pid int }
			require.NoError(t, json.Unmarshal([]byte(b.Read("saved.json")), &saved))
			orphan, err := os.FindProcess(saved.Pid) // holds a pidfd, so it can't hit a successor
			require.NoError(t, err)
			t.Cleanup(func() { _ = orphan.Kill() })

			// Another launch sweeps the same TMPDIR, and must spare the orphan's socket.
			b.Must(b.Shim(v180.hostFlag(), v180.host(t), plugin.plugin(t))...)

			assert.Equal(t, "ok\n", b.Must(b.Shim(flags, v180.host(t), "-reattach", "saved.json")...).Stdout)
		})
	}
}
