package differential

import (
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

// withSockets completes a row whose script is in Python, with the socket module's names at hand.
func withSockets(r row) row {
	r.needs, r.script = "/usr/bin/python3", "/usr/bin/python3 -I - 2>&1 <<'END'\nfrom socket import *\n"+r.script+"\nEND"
	return r
}

// echoDatagrams sends each datagram back.
func echoDatagrams(t *testing.T) {
	harness.RequireOwnNetwork(t)
	server, err := net.ListenPacket("udp", harness.ServerIP+":8125")
	require.NoError(t, err)
	t.Cleanup(func() { _ = server.Close() })
	go func() {
		data := make([]byte, 100)
		for n, from, err := server.ReadFrom(data); err == nil; n, from, err = server.ReadFrom(data) {
			_, _ = server.WriteTo(data[:n], from)
		}
	}()
}

func TestDatagrams(t *testing.T) {
	const udp = "s, to = socket(type=SOCK_DGRAM), ('192.0.2.1', 8125)\n"
	const answer = "\nimport select; print(select.select([s], [], [], 1)[0] and s.recv(9))"
	const whole, pong = `connect = \[\s*"\*"`, "b'pong'\n"
	const ping = "ping -c1 -W5 192.0.2.1 2>&1 | grep -o '1 received'"
	judge(t, map[string]row{
		"a socket pair": withSockets(row{
			script: "a, b = socketpair(type=SOCK_DGRAM); a.send(b'one'); a.send(b'two'); print(b.recv(9), b.recv(9))",
			want:   "b'one' b'two'\n", stops: never,
		}),
		"a socket file in TMPDIR": withSockets(row{
			script: `import os; path = os.environ["TMPDIR"] + "/s"
server, client = socket(AF_UNIX, SOCK_DGRAM), socket(AF_UNIX, SOCK_DGRAM); server.bind(path)
client.sendmsg([b"o", b"ne"], [], 0, path); client.connect(path); client.send(b"two")
print(server.recv(9), server.recv(9))`, want: "b'one' b'two'\n", stops: never,
		}),
		"an interface's index": withSockets(row{script: "print(if_nametoindex('lo'))", want: "1\n", stops: never}),
		"UDP through sendmsg": withSockets(row{
			servers: echoDatagrams, script: udp + "s.sendmsg([b'pong'], [], 0, to)" + answer, want: pong, drafted: whole,
		}),
		"UDP on a connected socket": withSockets(row{
			servers: echoDatagrams, script: udp + "s.connect(to); s.send(b'pong')" + answer, want: pong, drafted: whole,
		}),
		"an empty datagram": withSockets(row{
			servers: echoDatagrams, script: udp + "s.connect(to); s.send(b'')" + answer, want: "b''\n", drafted: whole,
		}),
		"UDP only to pick a route": withSockets(row{
			script: udp + "s.connect(to); print(s.getsockname()[0], s.getpeername())",
			want:   `192.0.2.1 \('192.0.2.1', 8125\)\n`, drafted: `connect = \[\]`, stops: never,
		}),
		"ping by a raw socket": {needs: "ping", rootOnly: true, script: ping, want: "1 received\n", drafted: whole},
		"ping by a ping socket": {
			needs: "ping", asRoot: "echo 0 65534 >/proc/sys/net/ipv4/ping_group_range",
			script: ping, want: "1 received\n", drafted: whole,
		},
	})
}

func TestSyslog(t *testing.T) {
	judge(t, map[string]row{"logger": {
		needs: "logger", script: "logger --socket-errors=on -d -u log.sock made-up 2>&1; echo $?", want: "0\n",
		drafted: `connect = \[\s*"\$PWD/log.sock"`,
		before: func(b *harness.Box, _ step) {
			_ = os.Remove(b.Path("log.sock"))
			server, err := net.ListenPacket("unixgram", b.Path("log.sock"))
			require.NoError(b.T, err)
			b.T.Cleanup(func() { _ = server.Close() })
			require.NoError(b.T, os.Chmod(b.Path("log.sock"), 0o777))
		},
	}})
}

func TestOwnPorts(t *testing.T) {
	judge(t, map[string]row{
		"listening on port 80": {
			rootOnly: true, asRoot: "echo 1024 >/proc/sys/net/ipv4/ip_unprivileged_port_start",
			script: "try dial-self tcp 127.0.0.1:80", want: "<nil>\n", stops: never,
		},
		"binding a closed port again": withSockets(row{
			script: `for kind in SOCK_STREAM, SOCK_DGRAM:
    for connects in False, True:
        first, second = socket(type=kind), socket(type=kind)
        first.bind(("127.0.0.1", 0)); port = first.getsockname()
        if connects: first.connect_ex(("127.0.0.1", 0 if kind == SOCK_STREAM else 9))
        first.close(); second.bind(port); print("bound")`, want: "(bound\n){4}", stops: never,
		}),
	})
}

// sayAddress answers with the address at which it was reached.
func sayAddress(w http.ResponseWriter, r *http.Request) {
	_, _ = io.WriteString(w, r.Context().Value(http.LocalAddrContextKey).(net.Addr).String()+"\n")
}

func TestNames(t *testing.T) {
	serve := func(t *testing.T) {
		harness.StartDNS(t, harness.Zone{
			"db.staging.test": harness.ServerIP, "db.prod.test": harness.ResolverIP, "web.prod.test": harness.ResolverIP,
			"vault.vault.svc.cluster.local": harness.ServerIP, "db.ci.svc.cluster.local": harness.ServerIP,
		})
		serveHTTP(t, ":80", sayAddress)
	}
	resolving := func(lines ...string) map[string]string {
		return map[string]string{"resolv.conf": "nameserver " + harness.ResolverIP + "\n" + strings.Join(lines, "\n") + "\n"}
	}
	only := func(entry string) string { return `connect = \[\s*"` + entry + `",?\s*\]` }
	stages := resolving("search staging.test prod.test")
	pod := resolving("search ci.svc.cluster.local svc.cluster.local cluster.local", "options ndots:5")
	const first, second = harness.ServerIP + ":80\n", harness.ResolverIP + ":80\n"
	judge(t, map[string]row{
		"the first search domain has the name": {
			needs: "curl", servers: serve, etc: stages, rule: `connect = ["db.prod.test"]`, stops: 1,
			script: "curl -s db", want: first, drafted: only("db.staging.test:80"),
		},
		"the same under Terraform": {
			needs: "curl", servers: serve, etc: stages, rule: `connect = ["db.prod.test"]`, providers: "external",
			config: `data "external" "db" { program = ["sh", "-c", "printf '{\"at\": \"%s\"}' $(curl -s db)"] }
output "at" { value = data.external.db.result.at }`,
			want: `at="192.0.2.1:80"\n`, drafted: only("db.staging.test:80"),
		},
		"only the second has it": {
			needs: "curl", servers: serve, etc: stages, rule: `connect = ["web.prod.test:80"]`, stops: never,
			script: "curl -s web", want: second, drafted: only("web.prod.test:80"),
		},
		"a full name in a pod": {
			needs: "curl", servers: serve, etc: pod, script: "curl -s vault.vault.svc.cluster.local", want: first,
			drafted: only("vault.vault.svc.cluster.local:80"), stops: 1,
		},
		"a short name in a pod": {
			needs: "curl", servers: serve, etc: pod, script: "curl -s db", want: first,
			drafted: only("db.ci.svc.cluster.local:80"), stops: 1,
		},
		"a name that a pod does not find": {
			needs: "curl", servers: serve, etc: pod, script: "curl -s gone.ci.svc.cluster.local.; echo $?", want: "6\n",
		},
		"dnspython": withSockets(row{
			servers: serve, rule: `connect = ["db.prod.test"]`, stops: never, want: "192.0.2.2\n192.0.2.2\n",
			script: `import dns.resolver, dns.message
print(dns.resolver.resolve("db.prod.test")[0])
s = socket(type=SOCK_DGRAM); s.sendto(dns.message.make_query("db.prod.test", "A").to_wire(), ("192.0.2.2", 53))
print(s.recvfrom(512)[1][0])`,
		}),
		"dig": {needs: "dig", servers: serve, script: "dig +short db.prod.test", want: "192.0.2.2\n"},
		"dig with the name server down": {
			needs: "dig", script: "dig +short db.prod.test 2>&1; echo $?", want: ".*connection refused.*\n9\n",
		},
		"a name server that is replaced in mid-run": withSockets(row{
			servers: serve, etc: resolving(), meanwhile: "echo nameserver 192.0.2.1 >/etc/new; mv /etc/new /etc/resolv.conf",
			script: "import os, dns.resolver; resolver = dns.resolver.Resolver(); os.system('" + pause + "')\n" +
				"print(resolver.resolve('db.prod.test')[0])",
			want: "192.0.2.2\n", drafted: only("db.prod.test"),
		}),
		"another server at localhost's other address": {
			needs: "curl", rule: `connect = ["127.0.0.1:80"]`, script: "curl -s '[::1]'", want: `\[::1\]:80\n`,
			servers: func(t *testing.T) { serveHTTP(t, "[::1]:80", sayAddress) },
		},
	})
}
