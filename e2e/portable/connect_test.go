package portable

import (
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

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
	notFound     = ".*no such host"

	listing = `denials = "list"`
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
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			_, _ = fmt.Fprintln(w, "served", r.Host)
		}),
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
	closed := []*atomic.Int32{
		serveHTTP(t, "tcp", ":8002"), serveHTTP(t, "unix", docker), serveHTTP(t, "unix", "@abstract"),
	}
	policy := rule(listing, `write = ["out"]`, connect(listedAddress, "API.example.test.:8001", "*.b.example.test:8001",
		"v6.example.test", "loopback.example.test", "[2001:db8::/32]:8001", link))
	o := tries{
		{"try connect tcp " + listedAddress, connected},
		{"try mapped " + listedAddress, connected},
		{"try connect tcp '[2001:db8::1]:8001'", connected},
		{"try connect tcp " + listedName, connected},
		{"try connect tcp A.B.example.test.:8001", connected},
		{"try connect tcp v6.example.test:8001", connected},
		{"try connect unix " + agent, connected},
		{`try dial-self unix "$TMPDIR/own"`, connected},
		{"try dial-self unix @own", connected},
		{"try dial-self tcp 127.0.0.1:0", connected},
		{"try dial-self tcp :0", connected},

		{"try connect tcp " + unlistedAddress, notPermitted},
		{"try mapped " + unlistedAddress, notPermitted},
		{"try connect tcp " + harness.ResolverIP + ":8002", notPermitted},
		{"try connect tcp other.example.test:8002", notPermitted},
		{"try connect tcp loopback.example.test:8002", notPermitted},
		{"try swap " + listedAddress + " " + unlistedAddress, connected},
		{"try fastopen " + unlistedAddress, notPermitted},
		{"try io_uring", "function not implemented"},
		{"try x32", "function not implemented"},
		{"try sendto " + listedAddress, notPermitted},
		{"try sendmsg " + listedAddress, notPermitted},
		{"try connect tcp unknown.example.test:8001", notFound},
		{"try connect unixgram " + docker, notPermitted},
		{"try connect unix @abstract", notPermitted},
		{"try connect unix " + docker, notPermitted},
		{`cd "$TMPDIR"; ln -s ` + docker + " link; try connect unix link", notPermitted},
	}.expect(b, launch{Policy: policy})
	for _, clients := range closed {
		assert.Zero(t, clients.Load())
	}
	for _, entry := range []string{
		harness.ResolverIP + ":8002", "api.example.test:8002", "127.0.0.1:8002", "unknown.example.test", "*",
		"$PWD/out/docker.sock",
	} {
		assert.Contains(t, o.Stderr, "add "+connect(entry))
	}
	b.RequireNoSurvivors()
}

func TestOnlyListedNamesAreLookedUpAndOpenOnlyTheirPorts(t *testing.T) {
	t.Parallel()
	if harness.InOwnNetwork(t) {
		return
	}
	const first, second = harness.ResolverIP, harness.ServerIP
	dns := harness.StartDNS(t, harness.Zone{
		"db.corp.test": "real.cloud.test", "real.cloud.test": first, "secret.test": second, "rebound.test": "127.0.0.1",
		"long.test": strings.Repeat(first+" ", 40), // too long for UDP
	})
	serveHTTP(t, "tcp", first+":8001")
	closed := []*atomic.Int32{
		serveHTTP(t, "tcp", first+":8002"), serveHTTP(t, "tcp", second+":8001"), serveHTTP(t, "tcp", "127.0.0.1:8001"),
	}
	policy := rule(listing, connect("db.corp.test:8001", "long.test:8001", "rebound.test"))
	o := tries{
		{"try connect tcp " + first + ":8001", notPermitted}, // it has not been looked up yet
		{"try connect tcp long.test:8001", connected},
		{"try connect tcp db.corp.test:8001", connected},
		{"try connect tcp " + first + ":8001", connected},
		{"try connect tcp db.corp.test:8002", notPermitted},
		{"try connect tcp secret.test:8001", notFound},
		{"try connect tcp " + second + ":8001", notPermitted},
		{"try connect tcp rebound.test:8001", notPermitted},
	}.expect(newBox(t), launch{Policy: policy})
	for _, clients := range closed {
		assert.Zero(t, clients.Load())
	}
	assert.Equal(t, []string{"db.corp.test", "long.test", "rebound.test"}, dns.Asked())
	for _, entry := range []string{"db.corp.test:8002", "secret.test", "api.example.test:8001", "127.0.0.1:8001"} {
		assert.Contains(t, o.Stderr, "add "+connect(entry))
	}
}

func TestEachRequestToTheUsersProxyIsChecked(t *testing.T) {
	t.Parallel()
	if harness.InOwnNetwork(t) {
		return
	}
	serveHTTP(t, "tcp", "127.0.0.1:3128")
	b := newBox(t)
	b.Setenv("HTTPS_PROXY=http://127.0.0.1:3128")
	const listed, unlisted = " http://listed.test/ ", " http://unlisted.test/ "
	o := tries{
		{"try tunnel listed.test:80", connected},
		{"try tunnel unlisted.test:443", `the proxy said ""`},
		{"try requests" + listed + listed + "| grep -c served", "2"},
		{"try requests" + listed + unlisted + "| grep served", "served listed.test"},
	}.expect(b, launch{Policy: rule(listing, connect("listed.test:80"))})
	assert.Contains(t, o.Stderr, "add "+connect("unlisted.test:443"))
	assert.Contains(t, o.Stderr, "add "+connect("unlisted.test:80"))
}

func TestASignalInterruptsNoCallThatCantBlock(t *testing.T) {
	t.Parallel()
	if harness.InOwnNetwork(t) {
		return
	}
	harness.DropPackets(t, listedAddress)
	tries{{"try interrupted " + listedAddress + " 100", connected}}.
		expect(newBox(t), launch{Policy: rule(connect(listedAddress))})
}

func TestSocketFilesAreClosedWithoutConnect(t *testing.T) {
	t.Parallel()
	if harness.InOwnNetwork(t) {
		return
	}
	b := newBox(t)
	docker, listed := b.Path("docker.sock"), b.Path("listed.sock")
	strays := serveHTTP(t, "unix", docker)
	serveHTTP(t, "unix", listed)
	serveHTTP(t, "tcp", ":8001")
	files := tries{
		{"try connect unix " + docker, notPermitted},
		{"try connect unix " + listed, connected},
		{`try dial-self unix "$TMPDIR/own$$"`, connected},
		{"try dial-self unix @own", connected},
	}
	policy := rule(listing, `write = ["listed.sock"]`)
	network := tries{{"try connect tcp 127.0.0.1:8001", connected}, {"try sendmsg " + listedAddress, connected}}
	o := append(network, files...).expect(b, launch{Policy: policy})
	assert.Contains(t, o.Stderr, `add write = ["docker.sock"]`)

	offline := []string{"--offline", "*"}
	loopback := tries{{"try dial-self tcp 127.0.0.1:0", connected}, {"try connect tcp 127.0.0.1:8001", ".*refused"}}
	append(loopback, files...).expect(b, launch{Policy: policy, Flags: offline})
	files.expect(b, launch{Policy: policy, Flags: offline, Prefix: []string{harness.Fake(t), "deny", "userns"}})
	assert.Zero(t, strays.Load())
}

// TFLint's rulesets call their host, whose sockets lie in its TMPDIR.
func TestARulesetReachesOnlyItsHostsSocketsInTmpdir(t *testing.T) {
	t.Parallel()
	b := harness.NewAs(t, harness.Unprivileged(), 40)
	host, agent := mockSocket(b, b.Tmp+"/plugin123"), mockSocket(b, b.Tmp+"/ssh-abc/agent.1")
	tries{{"try connect unix " + host, connected}, {"try connect unix " + agent, notPermitted}}.
		expect(b, launch{Name: "tflint-ruleset-x", Policy: "[[plugin]]\nmatch = '*'\n" + listing})
}

func TestConnectWithAStarOfflineAndInNestedRuns(t *testing.T) {
	t.Parallel()
	if harness.InOwnNetwork(t) {
		return
	}
	b := newBox(t)
	agent := b.Mkdir("out") + "/agent.sock"
	harness.StartDNS(t, harness.Zone{"*.test": harness.ServerIP})
	serveHTTP(t, "tcp", ":8001")
	serveHTTP(t, "tcp", ":8002")
	serveHTTP(t, "unix", agent)
	tries{
		{"try connect tcp " + listedName, connected},
		{"try sendto " + listedAddress, connected},
		{"try connect tcp any.test:8002", connected},
		{"try connect tcp 127.0.0.1:8001", connected},
		{"try connect tcp 127.0.0.1:8002", notPermitted},
		{"try connect tcp 0.0.0.0:8002", notPermitted},
		{"try connect tcp localhost:8002", notPermitted},
		{"try connect unix " + agent, notPermitted},
	}.expect(b, launch{Policy: rule(listing, connect("*", "127.0.0.1:8001"))})

	for _, prefix := range [][]string{nil, {harness.Fake(t), "deny", "userns"}} {
		tries{
			{"try connect tcp " + listedAddress, ".*unreachable"},
			{"try connect unix " + agent, connected},
		}.expect(b, launch{Policy: rule(connect("*", agent)), Flags: []string{"--offline", "*"}, Prefix: prefix})
	}

	outer := b.Write(b.Root+"/outer.toml", "version = 1\n"+rule(listing, connect(listedAddress, "*.a.test:8001", agent)))
	inner := rule(listing, connect(harness.ServerIP, "x.a.test"))
	o := tries{
		{"try connect tcp " + listedAddress, connected},
		{"try connect tcp x.a.test:8001", connected},
		{"try connect tcp x.a.test:8002", notPermitted},
		{"try connect tcp y.a.test:8001", notFound},
		{"try connect unix " + agent, notPermitted},
	}.expect(b, launch{Policy: inner, Prefix: b.Shim([]string{"--policy", outer})})
	for _, line := range []string{`x.a.test:8002.*outer.toml:2,`, `y.a.test.*policy.toml:2,`} {
		assert.Regexp(t, line, o.Stderr, "each denial names the policy that lacks it")
	}
}

func TestAPluginDoesNotReachTheTmpfsOfAnother(t *testing.T) {
	t.Parallel()
	if harness.InOwnNetwork(t) {
		return
	}
	first, b := newBox(t), newBox(t)
	policy := first.Write("policy.toml", "version = 1\n[[plugin]]\nmatch = \"*\"\n"+connect(listedName))
	_, other := first.Wrap([]string{"--tmpfs", "--policy", policy})
	tries{
		{`try dial-self unix "$TMPDIR/own"`, connected},
		{"try connect unix " + other.Socket, notPermitted},
	}.expect(b, launch{Policy: rule(listing, connect()), Flags: []string{"--tmpfs"}})
}

func TestARefusedConnectionIsADenial(t *testing.T) {
	t.Parallel()
	if harness.InOwnNetwork(t) {
		return
	}
	serveHTTP(t, "tcp", "127.0.0.1:8001")
	serveHTTP(t, "tcp", "[::1]:8002")
	serveHTTP(t, "tcp", listedAddress)
	const address = harness.ResolverIP + ":8002"
	b, list := newBox(t), connect(listedName, "127.0.0.1:8001", "localhost:8002")
	refused := tries{{"try connect tcp other.test:8001", notFound}, {"try connect tcp " + address, notPermitted}}

	report := b.Path("report.json")
	o := refused.expect(b, launch{Policy: rule(list, listing), Flags: []string{"--report-file", report}})
	assert.Regexp(t, "(?s)connecting to other.test.*connecting to "+address, o.Stderr)
	assert.Regexp(t, `"kind": ?"connect",\s*"what": ?"`+address+`",\s*"count": ?1`, b.Read(report))
	assert.Empty(t, refused.expect(b, launch{Policy: rule(list, `denials = "off"`)}).Stderr)

	healthy := tries{
		{"try connect tcp " + listedName, connected},
		{"try connect tcp '[::1]:8001'", ".*connection refused"}, // as a client does that is given localhost
		{"try connect tcp localhost:8001", connected},
		{"try connect tcp localhost:8002", connected},
		{"try dial-self tcp 127.0.0.1:0", connected},
		{"try connect udp " + unlistedAddress, connected}, // only picks a route
		{"try connect unix /absent", ".*no such file or directory"},
	}
	for _, ignored := range []string{"other.*", "other.test:8001"} {
		policy := rule(list, fmt.Sprintf(`ignore = [%q, "192.0.2.0/24"]`, ignored))
		assert.Empty(t, append(healthy, refused...).expect(b, launch{Policy: policy}).Stderr)
	}

	for _, try := range refused {
		o := run(b, launch{Policy: rule(list), Script: try[0]})
		assert.NotZero(t, o.Status)
		assert.Empty(t, o.Output, "the plugin never learns of the refusal")
		assert.Contains(t, o.Stderr, "its policy denied connecting to")
	}
}

func TestADatagramOnAConnectedSocketIsADenial(t *testing.T) {
	t.Parallel()
	if harness.InOwnNetwork(t) {
		return
	}
	server, err := net.ListenPacket("udp", unlistedAddress)
	require.NoError(t, err)
	b := newBox(t)
	_, denials := runReported(b, launch{Policy: rule(listing, connect(listedName)), Script: "try ask " + unlistedAddress})
	assert.Equal(t, []string{"connect * 1"}, denials)

	// The only datagram to arrive is that of a later plugin, which may send it.
	output(b, launch{Policy: rule(connect("*")), Script: "try sendto " + unlistedAddress})
	arrived := -1
	for ; err == nil; arrived++ {
		_, _, err = server.ReadFrom(make([]byte, 1))
		_ = server.SetDeadline(time.Now().Add(100 * time.Millisecond))
	}
	assert.Equal(t, 1, arrived)
}

func TestADaemonStaysUnderConnectAndDiesWithTheSupervisor(t *testing.T) {
	t.Parallel()
	if harness.InOwnNetwork(t) {
		return
	}
	serveHTTP(t, "tcp", ":8001")
	strays, b := serveHTTP(t, "tcp", ":8002"), newBox(t)
	b.Must("mkfifo", b.Mkdir("out")+"/go", "out/result")
	b.Write("out/daemon", fmt.Sprintf(`read line <out/go
{ echo $$; "$1" try connect tcp %s; "$1" try connect tcp %s; } >out/result
read line <out/go`, listedName, unlistedAddress))
	b.Must("mkfifo", "out/ready")
	output(b, launch{Policy: rule(listing, connect(listedName), `write = ["out"]`),
		Script: `setsid sh -c 'echo >out/ready; . out/daemon' sh "$0" </dev/null >/dev/null 2>&1 & read line <out/ready`})

	result := b.Must("sh", "-c", "echo >out/go; cat out/result").Stdout
	require.Regexp(t, "\n<nil>\n"+notPermitted+"\n$", result)
	require.Zero(t, strays.Load())
	var daemon int
	_, _ = fmt.Sscan(result, &daemon)
	killSupervisorOf(t, daemon)
	b.RequireNoSurvivors()

	policy := b.Write("policy.toml", "version = 1\n[[plugin]]\nmatch = \"*\"\n"+connect())
	p, plugin := b.Wrap([]string{"--policy", policy})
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
	url := b.Write("url.toml", "version = 1\n"+rule(connect("https://example.test/v1")))
	wrap := append([]string{shim, "wrap"}, policy...)
	for says, argv := range map[string][]string{
		"ptrace is refused":                        slices.Concat([]string{fake, "deny", "ptrace"}, wrap, plugin),
		"may not send its host to the tcp address": slices.Concat(wrap, []string{fake, "-tcp"}),
		`url.toml:4: .*write "example.test:443"`:   b.Shim([]string{"--policy", url}, plugin...),
	} {
		r := b.Run(argv...)
		assert.NotZero(t, r.Status, says)
		assert.Regexp(t, says, r.Text())
		assert.NotContains(t, r.Text(), "<script>")
	}
}
