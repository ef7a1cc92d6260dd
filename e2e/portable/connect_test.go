package portable

import (
	"fmt"
	"net"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

const (
	listedAddress   = harness.ServerIP + ":8001"
	unlistedAddress = harness.ServerIP + ":8002"
	listedName      = "api.example.test:8001"

	connected    = "<nil>"
	notPermitted = ".*permission denied"
	notProxied   = `HTTP/1.1 403 Forbidden \(shim: .*`
)

// serveHTTP answers each request with its host, and counts connections. Anyone may use a socket file.
func serveHTTP(t *testing.T, network, address string) *atomic.Int32 {
	listener, err := net.Listen(network, address)
	require.NoError(t, err)
	if strings.HasPrefix(address, "/") {
		require.NoError(t, syscall.Chmod(address, 0o777))
	}
	var clients atomic.Int32
	server := &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { _, _ = fmt.Fprintln(w, "served", r.Host) }),
		ConnState: func(_ net.Conn, state http.ConnState) {
			if state == http.StateNew {
				clients.Add(1)
			}
		},
	}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { _ = server.Close() })
	return &clients
}

// connect returns that key of a rule.
func connect(entries ...string) string {
	return "connect = " + strings.Join(strings.Fields(fmt.Sprintf("%q", entries)), ", ")
}

// tries are commands for a plugin's script, each with a regexp for the line that it prints.
type tries [][2]string

// expect runs them all in one launch.
func (all tries) expect(b *harness.Box, l launch) outcome {
	b.T.Helper()
	for _, try := range all {
		l.Script += try[0] + "\n"
	}
	o := run(b, l)
	require.Zero(b.T, o.Status, "%s%s", o.Output, o.Stderr)
	lines := strings.Split(strings.TrimSpace(o.Output), "\n")
	require.Len(b.T, lines, len(all), o.Output)
	for i, try := range all {
		assert.Regexp(b.T, "^(?:"+try[1]+")$", lines[i], try[0])
	}
	return o
}

func TestConnectAllowsItsListAndClosesTheWaysRoundIt(t *testing.T) {
	t.Parallel()
	if harness.InOwnNetwork(t) {
		return
	}
	b := newBox(t)
	docker, agent, link := b.Mkdir("out")+"/docker.sock", b.Path("agent.sock"), b.Path("agent-link")
	require.NoError(t, syscall.Symlink(agent, link))
	serveHTTP(t, "tcp", ":8001")
	serveHTTP(t, "unix", agent)
	closed := []*atomic.Int32{serveHTTP(t, "tcp", ":8002"), serveHTTP(t, "unix", docker), serveHTTP(t, "unix", "@abstract")}
	policy := rule(`write = ["out"]`, connect(listedAddress, "API.example.test.:8001", "*.b.example.test", "v6.example.test", "loopback.example.test", "[2001:db8::/32]:8001", link))
	o := tries{
		{"try connect tcp " + listedAddress, connected},
		{"try mapped " + listedAddress, connected},
		{"try connect tcp '[2001:db8::1]:8001'", connected},
		{"try tunnel " + listedName, connected},
		{"try tunnel A.B.example.test.:8001", connected},
		{"try tunnel v6.example.test:8001", connected},
		{"try connect unix " + agent, connected},
		{`try dial-self unix "$TMPDIR/own"`, connected},

		{"try connect tcp " + unlistedAddress, notPermitted},
		{"try mapped " + unlistedAddress, notPermitted},
		{"try dial-self tcp 127.0.0.1:8003", notPermitted},
		{"try tunnel other.example.test:8002", notProxied},
		{"try tunnel " + unlistedAddress, notProxied},
		{"try tunnel loopback.example.test:8002", notProxied + "127.0.0.1:8002.*"},
		{"try requests http://" + listedName + " http://other.example.test:8002 | grep served", "served " + listedName},
		{"try swap " + listedAddress + " " + unlistedAddress, ".*not connected"},
		{"try fastopen " + unlistedAddress, "operation not supported"},
		{"try io_uring", "function not implemented"},
		{"try x32", "function not implemented"},
		{"try bind-udp", notPermitted},
		{"try sendto " + listedAddress, notPermitted},
		{"try sendmsg " + listedAddress, "broken pipe"},
		{"try connect tcp unknown.example.test:8001", ".*lookup" + notPermitted},
		{"try connect unixgram " + agent, ".*protocol not supported"},
		{"try connect unix @abstract", notPermitted},
		{"try connect unix " + docker, notPermitted},
		{`cd "$TMPDIR"; ln -s ` + docker + " link; try connect unix link", notPermitted},
	}.expect(b, launch{Policy: policy})
	for _, clients := range closed {
		assert.Zero(t, clients.Load())
	}
	for _, entry := range []string{unlistedAddress, "other.example.test:8002", "127.0.0.1:8002", "*", docker} {
		assert.Contains(t, o.Stderr, "add "+connect(entry))
	}
	b.RequireNoSurvivors()
}

func TestConnectWithAStarOfflineAndInNestedRuns(t *testing.T) {
	t.Parallel()
	if harness.InOwnNetwork(t) {
		return
	}
	b := newBox(t)
	agent := b.Mkdir("out") + "/agent.sock"
	serveHTTP(t, "tcp", ":8001")
	serveHTTP(t, "tcp", ":8002")
	serveHTTP(t, "unix", agent)
	tries{
		{"try connect tcp " + listedName, connected},
		{"try sendto " + listedAddress, connected},
		{"try tunnel other.example.test:8002", connected},
		{"try connect tcp 127.0.0.1:8001", connected},
		{"try connect tcp 127.0.0.1:8002", notPermitted},
		{"try connect tcp 0.0.0.0:8002", notPermitted},
		{"try tunnel localhost:8002", notProxied},
		{"try connect unix " + agent, notPermitted},
	}.expect(b, launch{Policy: rule(connect("*", "127.0.0.1:8001"))})

	for _, prefix := range [][]string{nil, {harness.Fake(t), "deny", "userns"}} {
		tries{
			{"try connect tcp " + listedAddress, ".*unreachable"},
			{"try connect unix " + agent, connected},
			{`echo "[$HTTPS_PROXY]"`, `\[\]`},
		}.expect(b, launch{Policy: rule(connect("*", agent)), Flags: []string{"--offline", "*"}, Prefix: prefix})
	}

	outer := b.Write(b.Root+"/outer.toml", "version = 1\n"+rule(connect(listedAddress, "*.example.test", agent)))
	o := tries{
		{"try connect tcp " + listedAddress, connected},
		{"try tunnel " + listedName, connected},
		{"try connect tcp " + unlistedAddress, notPermitted},
		{"try tunnel other.example.test:8001", notProxied},
		{"try connect unix " + agent, notPermitted},
	}.expect(b, launch{Policy: rule(connect(harness.ServerIP, listedName)), Prefix: b.Shim([]string{"--policy", outer})})
	assert.Regexp(t, unlistedAddress+`.*outer.toml:2\n.*other.example.test.*policy.toml:2\n`, o.Stderr, "each denial names the policy that lacks it")
}

func TestAPluginReachesNeitherTheProxyNorTheTmpfsOfAnother(t *testing.T) {
	t.Parallel()
	if harness.InOwnNetwork(t) {
		return
	}
	serveHTTP(t, "tcp", ":8001")
	first, b := newBox(t), newBox(t)
	p, other := first.Wrap([]string{"--tmpfs", "--policy", first.Write("policy.toml", "version = 1\n[[plugin]]\nmatch = \"*\"\n"+connect(listedName))})
	proxy := regexp.MustCompile("HTTPS_PROXY=[^\x00]+").FindString(b.Read(fmt.Sprintf("/proc/%d/environ", other.Pid)))
	require.NotEmpty(t, proxy, p.Errors.String())
	script := "export " + proxy + "\n"
	tries{
		{"try tunnel " + listedName, notProxied},
		{`try dial-self unix "$TMPDIR/own"`, connected},
		{"try connect unix " + other.Socket, notPermitted},
	}.expect(b, launch{Script: script, Policy: rule(connect()), Flags: []string{"--tmpfs"}})
	tries{{"try tunnel " + listedName, ".*connection refused"}}.expect(b, launch{Script: script})
}

func TestARefusedConnectionIsADenial(t *testing.T) {
	t.Parallel()
	if harness.InOwnNetwork(t) {
		return
	}
	serveHTTP(t, "tcp", "127.0.0.1:8001")
	serveHTTP(t, "tcp", "[::1]:8002")
	serveHTTP(t, "tcp", listedAddress)
	b, list := newBox(t), connect(listedName, "127.0.0.1:8001", "localhost:8002")
	refused := tries{{"try tunnel other.example.test:8001", notProxied}, {"try connect tcp " + unlistedAddress, notPermitted}}

	report := b.Path("report.json")
	o := refused.expect(b, launch{Policy: rule(list), Flags: []string{"--report-file", report}})
	assert.Regexp(t, "connecting to other.example.test:8001.*\n.*connecting to "+unlistedAddress+"; a client that ignores the proxy", o.Stderr)
	assert.Regexp(t, `"kind": ?"connect",\s*"what": ?"other.example.test:8001",\s*"count": ?1`, b.Read(report))
	assert.Empty(t, refused.expect(b, launch{Policy: rule(list, `denials = "off"`)}).Stderr)

	healthy := tries{
		{"try tunnel " + listedName, connected},
		{"try connect tcp '[::1]:8001'", ".*connection refused"}, // as a client does that is given localhost
		{"try connect tcp localhost:8001", connected},
		{"try connect tcp localhost:8002", connected},
		{"try tunnel localhost:8002", connected},
		{"try connect udp " + unlistedAddress, connected}, // only picks a route
		{"try connect unix /absent", ".*no such file or directory"},
	}
	assert.Empty(t, append(healthy, refused...).expect(b, launch{Policy: rule(list, `denials = "stop"`, `ignore = ["other.*", "192.0.2.0/24"]`)}).Stderr)

	for _, try := range refused {
		o := run(b, launch{Policy: rule(list, `denials = "stop"`), Script: try[0]})
		assert.NotZero(t, o.Status)
		assert.Empty(t, o.Output, "the plugin never learns of the refusal")
		assert.Contains(t, o.Stderr, "hashicorp/x was stopped, as its policy denied connecting to")
	}
}

func TestADaemonStaysUnderConnectAndDiesWithTheSupervisor(t *testing.T) {
	t.Parallel()
	if harness.InOwnNetwork(t) {
		return
	}
	serveHTTP(t, "tcp", ":8001")
	strays, b := serveHTTP(t, "tcp", ":8002"), newBox(t)
	b.Must("mkfifo", b.Mkdir("out")+"/go", "out/result")
	b.Write("out/daemon", fmt.Sprintf(`read line <out/go; { echo $$; "$1" try tunnel %s; "$1" try connect tcp %s; } >out/result; read line <out/go`, listedName, unlistedAddress))
	b.Must("mkfifo", "out/ready")
	output(b, launch{Policy: rule(connect(listedName), `write = ["out"]`),
		Script: `setsid sh -c 'echo >out/ready; . out/daemon' sh "$0" </dev/null >/dev/null 2>&1 & read line <out/ready`})

	result := b.Must("sh", "-c", "echo >out/go; cat out/result").Stdout
	require.Regexp(t, "\n<nil>\n"+notPermitted+"\n$", result)
	require.Zero(t, strays.Load())
	var daemon int
	_, _ = fmt.Sscan(result, &daemon)
	killSupervisorOf(t, daemon)
	b.RequireNoSurvivors()

	p, plugin := b.Wrap([]string{"--policy", b.Write("policy.toml", "version = 1\n[[plugin]]\nmatch = \"*\"\n"+connect())})
	killSupervisorOf(t, plugin.Pid)
	require.Equal(t, 125, p.Status())
	require.Contains(t, p.Errors.String(), "the shim process that watches it died")
	require.False(t, harness.Alive(plugin.Pid))
}

func killSupervisorOf(t *testing.T, pid int) {
	supervisor := harness.Watcher(pid)
	require.Positive(t, supervisor)
	require.NoError(t, syscall.Kill(supervisor, syscall.SIGKILL))
}

func TestWhereConnectCantHoldThePluginDoesNotStart(t *testing.T) {
	t.Parallel()
	b, fake := newBox(t), harness.Fake(t)
	policy := []string{"--policy", b.Write("policy.toml", "version = 1\n[[plugin]]\nmatch = \"*\"\n"+connect())}
	plugin, shim := []string{fake, "script", "true"}, harness.Shim(t)
	for says, argv := range map[string][]string{
		"ptrace is refused":                        slices.Concat([]string{fake, "deny", "ptrace", shim, "wrap"}, policy, plugin),
		"enclosing shim can't be read":             b.Shim(policy, slices.Concat([]string{harness.Released(t), "run", "--host", "fake", "--", fake, "host"}, plugin)...),
		"may be a later release":                   b.Shim(policy, append([]string{harness.Released(t), "wrap"}, plugin...)...),
		"may not send its host to the tcp address": slices.Concat([]string{shim, "wrap"}, policy, []string{fake, "-tcp"}),
		`url.toml:4: .*write "example.test:443"`:   b.Shim([]string{"--policy", b.Write("url.toml", "version = 1\n"+rule(connect("https://example.test/v1")))}, plugin...),
	} {
		r := b.Run(argv...)
		assert.NotZero(t, r.Status, says)
		assert.Regexp(t, says, r.Text())
		assert.NotContains(t, r.Text(), "<script>")
	}
}
