package network

import (
	"net"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

// withoutConnect returns the flags for a policy whose rule leaves the network open.
func withoutConnect(b *harness.Box, line string) []string {
	return []string{"--policy", b.Write(b.Root+"/policy.toml", "version = 1\n[[plugin]]\nmatch = '*'\n"+line)}
}

func TestRootKeepsItsNetworkWithoutConnect(t *testing.T) {
	t.Parallel()
	harness.NeedRoot(t)
	if harness.InOwnNetwork(t) {
		return
	}
	harness.Need(t, "ping")
	harness.Need(t, python)
	require.NoError(t, os.WriteFile("/proc/sys/net/ipv4/ip_unprivileged_port_start", []byte("1024"), 0))
	b := harness.New(t, 40)
	output, said := run(b, withoutConnect(b, ""), `ping -c1 -W5 192.0.2.1 | grep -o '1 received'; try dial-self tcp :80
`+python+` -Ic 'from socket import *; print(len(socketpair(type=SOCK_DGRAM)))'`)
	assert.Equal(t, "1 received\n<nil>\n2\n", output)
	assert.Empty(t, said)

	_, said = run(b, withoutConnect(b, ""), python+` -Ic 'from socket import *; socket(AF_PACKET, SOCK_RAW)'`)
	assert.Contains(t, said, `add ignore = ["socket(17,3,0)"]`)
}

func TestOtherProgramsUnixSocketsAreDenialsWithoutConnect(t *testing.T) {
	t.Parallel()
	if harness.InOwnNetwork(t) {
		return
	}
	harness.Need(t, python)
	b := newBox(t)
	abstract, err := net.Listen("unix", "@other")
	require.NoError(t, err)
	defer func() { _ = abstract.Close() }()
	file, err := net.ListenPacket("unixgram", b.Path("other.sock"))
	require.NoError(t, err)
	defer func() { _ = file.Close() }()
	require.NoError(t, os.Chmod(b.Path("other.sock"), 0o777))

	script := "try connect unix @other; " + python +
		` -Ic 'from socket import *; print(socket(AF_UNIX, SOCK_DGRAM).sendto(b"a", "other.sock"))'`
	_, said := run(b, withoutConnect(b, listing), script)
	assert.Contains(t, said, `add ignore = ["@other"]`)
	assert.Contains(t, said, `add write = ["other.sock"]`)
	output, _ := run(b, withoutConnect(b, "write = ['other.sock']\nignore = ['@other']"), script)
	assert.Regexp(t, "(not permitted|denied)\n1\n$", output)
}

// Debian's ping has a capability, which is all that lets a user make its socket in a new network.
func TestPingsLostCapabilityIsReported(t *testing.T) {
	t.Parallel()
	harness.NeedRoot(t)
	if harness.InOwnNetwork(t) {
		return
	}
	harness.Need(t, "ping")
	b := newBox(t)
	const script = "ping -c1 -W5 192.0.2.1"
	bare, _ := run(b, nil, script)
	require.Contains(t, bare, "1 received")
	for _, flags := range [][]string{policy(b, "*"), {"--audit", "draft.toml"}} {
		_, said := run(b, flags, script)
		assert.Contains(t, said, "ping has lost its privileges")
	}
	_, said := run(b, withoutConnect(b, ""), script)
	assert.Contains(t, said, "net.ipv4.ping_group_range")
}

func TestAClosedPortIsFreeWhenDenialsAreOff(t *testing.T) {
	t.Parallel()
	if harness.InOwnNetwork(t) {
		return
	}
	harness.Need(t, python)
	b := newBox(t)
	output, _ := run(b, policy(b, "", `denials = "off"`), python+` -Ic 'from socket import *
first, second = socket(), socket(); first.bind(("", 8000)); first.close(); print(second.bind(("", 8000)))'`)
	assert.Equal(t, "None\n", output)
}
