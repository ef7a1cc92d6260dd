package network

import (
	"net"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

func TestATestsOwnNetworkHasOnlyLoopbackAndItsOwnNames(t *testing.T) {
	t.Parallel()
	if harness.InOwnNetwork(t) {
		return
	}
	interfaces, err := net.Interfaces()
	require.NoError(t, err)
	for _, i := range interfaces {
		require.Equal(t, i.Name == "lo", i.Flags&net.FlagUp != 0, "only loopback is up, but see %s", i.Name)
	}

	b := harness.NewAs(t, harness.Unprivileged(), 40)
	connect := func(name string) string {
		return b.Must(harness.Fake(t), "try", "connect", "tcp", name+":443").Stdout
	}
	for name, ip := range map[string]string{
		"a.b.example.test": harness.ServerIP, "v6.example.test": harness.ServerIPv6, "loopback.example.test": "127.0.0.1",
	} {
		server, err := net.Listen("tcp", net.JoinHostPort(ip, "443"))
		require.NoError(t, err)
		require.Equal(t, "<nil>\n", connect(name))
		require.NoError(t, server.Close())
	}
	require.Contains(t, connect("unknown.example.test"), harness.ResolverIP+":53")
	require.Regexp(t, `^CapPrm:\s0+\n$`, b.Must("grep", "CapPrm", "/proc/self/status").Stdout)
}
