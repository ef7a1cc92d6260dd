package network

import (
	"net"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/confine"
)

// A resolver would send the names that it is asked for to the network. Here /run is
// the test's own, with mocks in the resolvers' places.
func TestAnOfflinePluginCantReachAResolversSocket(t *testing.T) {
	t.Parallel()
	harness.NeedRoot(t)
	b := harness.New(t, 40)
	version, err := confine.Version()
	require.NoError(t, err)
	b.Mkdir("run/nscd")
	b.Mkdir("run/systemd/resolve")
	var script string
	for _, socket := range []string{"run/nscd/socket", "run/systemd/resolve/io.systemd.Resolve"} {
		server, err := net.Listen("unix", b.Path(socket))
		require.NoError(t, err)
		t.Cleanup(func() { _ = server.Close() })
		script += "try connect unix /" + socket + "\n"
	}
	for keys, isOpen := range map[string]bool{
		"": true, `connect = ["*"]`: true, `connect = ["a.test"]`: false, "offline = true": false,
		"offline = true\ndenials = 'off'": version < confine.ClosesSockets,
	} {
		policy := b.Write("policy.toml", "version = 1\n[[plugin]]\nmatch = '*'\n"+keys)
		flags := []string{"--host", "fake", "--policy", policy}
		const mount = `mount --no-mtab --bind run /run && exec "$@"`
		b.Must(append([]string{"unshare", "--mount", "--net", "sh", "-c", mount, "sh"},
			b.Shim(flags, harness.Fake(t), "host", "-log", "log", harness.Fake(t), "script", script)...)...)
		if isOpen {
			require.Contains(t, b.Read("log"), "<nil>\n<nil>\n")
		} else {
			require.Regexp(t, `(.*permission denied\n){2}`, b.Read("log"))
		}
	}
}
