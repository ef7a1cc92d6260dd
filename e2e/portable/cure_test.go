package portable

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

func TestAPluginStartsWithALongTMPDIR(t *testing.T) {
	t.Parallel()
	b, fake := newBox(t), harness.Fake(t)
	require.Contains(t, b.Run(fake, "host", fake).Stderr, "Unrecognized remote plugin message", "without shim")

	// Only a launch that was traced and redirected announces the relay's abstract socket.
	r := b.Must(b.Shim([]string{"--host", "fake"}, fake, "host", "-bytes", "1000000", fake)...)
	require.Contains(t, r.Stdout, "|unix|@")
	require.Empty(t, r.Stderr)
	requireCleanInTheEnd(b)
}

func TestAPluginIsNotTraced(t *testing.T) {
	t.Parallel()
	require.Equal(t, "TracerPid:\t0\n", output(newBox(t), launch{Script: "grep TracerPid /proc/$PPID/status"}))
}

func TestTheLastReleaseRunsInsideThisOne(t *testing.T) {
	t.Parallel()
	b, fake := newBox(t), harness.Fake(t)
	r := b.Must(b.Shim(nil, harness.Released(t), "run", "--host", "fake", "--", fake, "host", fake)...)
	require.Contains(t, r.Stdout, "|unix|@")
}
