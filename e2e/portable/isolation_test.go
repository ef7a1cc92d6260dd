package portable

import (
	"net"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

func TestAnOfflinePluginCantReachLoopback(t *testing.T) {
	t.Parallel()
	if harness.InOwnNetwork(t) {
		return
	}
	server, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = server.Close() })
	b, l := newBox(t), launch{Script: "try connect tcp " + server.Addr().String()}
	require.Equal(t, "<nil>\n", output(b, l))

	l.Flags = []string{"--offline", "hashicorp/x"}
	require.Contains(t, output(b, l), "connect: connection refused", "it has a loopback of its own")
	l.Prefix = []string{harness.Fake(t), "deny", "userns"}
	require.Contains(t, output(b, l), "socket: ", "without user namespaces it gets no socket")
}

func TestTmpfsKeepsTempFilesOffTheDisk(t *testing.T) {
	t.Parallel()
	b := newBox(t)
	script := `echo kept >"$TMPDIR/note"; cat "$TMPDIR/note"; stat -f -c %T "$TMPDIR"; find ` + b.Tmp + ` -name note`
	require.Equal(t, "kept\ntmpfs\n", output(b, launch{Script: script, Flags: []string{"--tmpfs"}}))
	requireCleanInTheEnd(b)
	require.Contains(t, output(b, launch{Script: script}), b.Tmp, "without the flag the file is below the host's TMPDIR")
}
