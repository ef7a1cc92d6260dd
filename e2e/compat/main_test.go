// Package compat tests the shim on real hosts and on real go-plugin versions.
package compat

import (
	"net"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

// Lengths of TMPDIR: one that every plugin can bind in, and one that none can.
const (
	shortTmp = 30
	longTmp  = 150
)

// startFailure matches what hosts say when a plugin ends before its handshake.
// Which of the two they notice first is a race.
const startFailure = `Unrecognized remote plugin message|plugin exited before we could connect`

func requireStartFailure(t testing.TB, r harness.Result) {
	t.Helper()
	require.NotZero(t, r.Status, r.Text())
	require.Regexp(t, startFailure, r.Text())
}

// awaitCleanTmp is for hosts that kill their plugins: the watcher sweeps up once
// the host has ended.
func awaitCleanTmp(b *harness.Box) {
	b.T.Helper()
	defer b.RequireCleanTmp() // names what is left
	harness.Eventually(b.T, "TMPDIR is empty", func() bool { return len(harness.Tree(b.Tmp)) == 0 })
}

func symlink(b *harness.Box, target, name string) {
	b.T.Helper()
	b.Mkdir(filepath.Dir(name))
	require.NoError(b.T, os.Symlink(target, b.Path(name)))
}

// listen opens a port on the test's own loopback, and returns its address.
func listen(t testing.TB) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	return listener.Addr().String()
}

func compatibilityDoc(t testing.TB) string {
	doc, err := os.ReadFile(filepath.Join(harness.Root(), "docs/compatibility.md"))
	require.NoError(t, err)
	return string(doc)
}
