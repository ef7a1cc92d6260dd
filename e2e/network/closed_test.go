package network

import (
	"fmt"
	"net"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

const listing = `denials = "list"`

func TestNoResolversQuestionAboutAnUnlistedNameLeaves(t *testing.T) {
	t.Parallel()
	if harness.InOwnNetwork(t) {
		return
	}
	dns, files := startServers(t), stageFiles(t, "go", "glibc", "musl")
	harness.SetResolvConf(t, "nameserver "+harness.ResolverIP, "search corp.test")
	trials := resolving("secret.wild.test v6.example.test", "", "")
	trials["over TCP"] = trial{
		needs: "gcc", script: "RES_OPTIONS=use-vc $FILES/glibc secret.wild.test; $FILES/glibc v6.example.test",
	}
	// The name from DNS is not found. The one from /etc/hosts is, and its address is refused.
	refusals := map[string]string{
		"curl": "^6\n7\n$", "node": "^ENOTFOUND\nEACCES\n$", "python": "Name or service not known.*\n.*Permission denied",
	}
	for name, c := range trials {
		t.Run(name, func(t *testing.T) {
			for program := range strings.FieldsSeq(c.needs) {
				harness.Need(t, program)
			}
			b := newBox(t)
			b.Setenv(strings.Fields(c.env)...)
			flags := policy(b, "web.corp.test", listing, `env = ["GODEBUG"]`, `read = ["`+files+`"]`)
			output, said := run(b, flags, strings.ReplaceAll(c.script, "$FILES", files))
			assert.NotContains(t, output, "hello")
			assert.Regexp(t, refusals[name], output)
			assert.Contains(t, said, `add connect = ["secret.wild.test"]`)
			assert.Contains(t, said, `add connect = ["v6.example.test:80"]`)
			assert.NotContains(t, said, "corp.test", "the forms that the resolver makes up are no further denials")
		})
	}
	assert.Empty(t, dns.Asked())
}

func TestAnAuditDraftsWhatWasReachedAndNoPortOfThePluginsOwn(t *testing.T) {
	t.Parallel()
	if harness.InOwnNetwork(t) {
		return
	}
	startServers(t)
	b := newBox(t)
	socket, err := net.Listen("unix", b.Mkdir("run")+"/socket")
	require.NoError(t, err)
	defer func() { _ = socket.Close() }()
	require.NoError(t, os.Chmod(b.Path("run/socket"), 0o777))
	const script = `try dial-self tcp 127.0.0.1:0; try dial-self unix @own; try connect unix run/socket
for to in alias.far.test:80 v6.example.test:81 192.0.2.2:443 loopback.example.test:80 absent.test:80; do
  try connect tcp $to
done`
	audited, said := run(b, []string{"--audit", "draft.toml"}, script)
	require.Regexp(t, "^(<nil>\n){7}.*no such host\n$", audited)
	_, list, _ := strings.Cut(b.Read("draft.toml"), "connect = [")
	list, _, _ = strings.Cut(list, "]")
	var entries []string
	for i, part := range strings.Split(list, `"`) {
		if i%2 == 1 {
			entries = append(entries, part)
		}
	}
	assert.ElementsMatch(t, []string{
		"$PWD/run/socket", "alias.far.test:80", "v6.example.test:81", "192.0.2.2:443", "127.0.0.1:80", "absent.test",
	}, entries, said)

	draft := []string{"--policy", "draft.toml"}
	drafted, said := run(b, draft, script)
	assert.Equal(t, audited, drafted, said)
	output, said := run(b, draft, "try connect tcp v6.example.test:80")
	assert.Empty(t, output)
	assert.Contains(t, said, "denied connecting to v6.example.test:80")
}

// The supervisor's tracer and its gate share one limit.
func TestWaitingConnectionsHideNoDenialUnderALowLimit(t *testing.T) {
	t.Parallel()
	if harness.InOwnNetwork(t) {
		return
	}
	const silent = harness.ServerIP + ":83"
	harness.DropPackets(t, silent)
	b, fake := newBox(t), harness.Fake(t)
	secret := b.Write(b.Root+"/home/secret", "made-up")
	under := func(count string, flags ...string) string {
		script := "try waiting " + silent + " " + count + " " + secret
		argv := b.Shim(append(flags, "--host", "fake"), fake, "host", "-log", "log", fake, "script", script)
		return b.Run(append([]string{"sh", "-c", `ulimit -n 1024 && exec "$@"`, "sh"}, argv...)...).Stderr
	}
	for _, count := range []string{"600", "700"} {
		said := under(count, policy(b, silent, listing)...)
		assert.Contains(t, said, "reading "+secret)
		assert.NotContains(t, said, "connect")
		assert.NotContains(t, said, "could not see")
	}

	said := under("1000", policy(b, silent, listing)...)
	assert.Contains(t, said, "reading "+secret)
	assert.Contains(t, said, "sockets waiting, and `ulimit -Hn` lets shim hold no more")
	assert.NotContains(t, said, "connecting to")
	require.Contains(t, under("1000", policy(b, silent)...), "was stopped")

	assert.Contains(t, under("1000", "--audit", "draft.toml"), "sockets waiting")
	assert.Contains(t, b.Read("draft.toml"), "secret")
	assert.NotContains(t, b.Read("draft.toml"), "create")
}

// A wrapper such as bwrap may take the network away. The gate's sockets must not give it back.
func TestANetworkNamespaceBelowThePluginStaysClosed(t *testing.T) {
	t.Parallel()
	if harness.InOwnNetwork(t) {
		return
	}
	dns := startServers(t)
	compare(t, stageFiles(t), trial{
		needs: "unshare", connect: "192.0.2.1:80", want: ".*network is unreachable\n",
		script: `unshare --user --net "$0" try connect tcp 192.0.2.1:80; try connect tcp 192.0.2.1:80 >/dev/null`,
	})
	b := newBox(t)
	output, _ := run(b, policy(b, "web.corp.test", listing), `unshare --user --net "$0" try connect tcp web.corp.test:80`)
	assert.Contains(t, output, "network is unreachable")
	assert.Empty(t, dns.Asked())
}

// The gate can't read where such a program sends, and its socket is muted.
func TestADatagramOfAProgramThatHidesItsMemoryIsNotLostInSilence(t *testing.T) {
	t.Parallel()
	if harness.InOwnNetwork(t) {
		return
	}
	harness.Need(t, python)
	const hidden = python + ` -Ic 'import ctypes, os; from socket import *
ctypes.CDLL(None).prctl(4, 0)  # PR_SET_DUMPABLE
try: print(%s, flush=True)
except OSError as error: print(error.errno, flush=True)
os._exit(0)'`
	const udp = `socket(type=SOCK_DGRAM).sendto(b"a", ("192.0.2.1", 8125))`
	b := newBox(t)
	_, said := run(b, policy(b, "", listing), fmt.Sprintf(hidden, udp))
	assert.Contains(t, said, "a program that forbids tracing has tried to send a datagram")

	for connect, call := range map[string]string{"*": udp, "": "if_nameindex()[0][0]"} { // the second sends to the kernel
		output, said := run(b, policy(b, connect), fmt.Sprintf(hidden, call))
		assert.Equal(t, "1\n", output)
		assert.Empty(t, said)
	}
}
