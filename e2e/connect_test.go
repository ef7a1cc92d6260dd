package e2e

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

// mockServer starts a server on an address of the test's own network.
func mockServer(t *testing.T, address string, start func(*httptest.Server), handler http.HandlerFunc) *httptest.Server {
	harness.RequireOwnNetwork(t)
	listener, err := net.Listen("tcp", address)
	require.NoError(t, err)
	server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: handler}}
	start(server)
	t.Cleanup(server.Close)
	return server
}

// sayHello is also an empty git repository.
func sayHello(w http.ResponseWriter, r *http.Request) {
	if !strings.HasPrefix(r.URL.Path, "/repo/") {
		_, _ = io.WriteString(w, "hello\n")
	}
}

// underRule returns the flags for a policy with one rule for every plugin.
func underRule(b *harness.Box, lines ...string) []string {
	text := "version = 1\n[[plugin]]\nmatch = \"*\"\n" + strings.Join(lines, "\n")
	return []string{"--policy", b.Write(b.Root+"/connect.toml", text)}
}

// scriptUnderRule has a plugin run a script. It returns all that the plugin and shim wrote to stderr.
func scriptUnderRule(b *harness.Box, script string, lines ...string) string {
	log := b.Write(b.Root+"/log", "")
	r := b.Run(fakeHost(b, underRule(b, lines...), "-log", log, harness.Fake(b.T), "script", script)...)
	return strings.NewReplacer("<script>\n", "", "</script>\n", "").Replace(b.Read(log)) + r.Stderr
}

func TestRealClientsWorkInSilenceUnderConnect(t *testing.T) {
	t.Parallel()
	if harness.InOwnNetwork(t) {
		return
	}
	mockServer(t, ":80", (*httptest.Server).Start, sayHello)
	mockServer(t, "127.0.0.1:8200", (*httptest.Server).Start, sayHello)
	mockServer(t, ":443", (*httptest.Server).StartTLS, sayHello)
	const (
		python = `/usr/bin/python3 -I -c 'import ssl, sys, urllib.request as r
print(r.urlopen(sys.argv[1], context=ssl._create_unverified_context()).read().decode(), end="")' `
		node = `node -e 'require("http").get(process.argv[1], r => r.pipe(process.stdout))
.on("error", e => console.log(e.code))' `
		git      = `sh -c 'git -C / -c http.sslVerify=false ls-remote $0/repo && echo hello' `
		both     = "http://api.example.test https://api.example.test"
		unlisted = "https://unlisted.test"
	)
	for program, c := range map[string]struct{ command, listed, unlisted, refusal string }{
		"curl":             {"curl -fsSk ", both + " http://localhost:8200", unlisted, "Could not resolve host"},
		"git":              {git, both, unlisted, "Could not resolve host"},
		"/usr/bin/python3": {python, both, unlisted, "Name or service not known"},
		"node":             {node, "http://api.example.test http://localhost:8200", "http://192.0.2.2:81", "EACCES"},
	} {
		t.Run(strings.TrimPrefix(program, "/usr/bin/"), func(t *testing.T) {
			harness.Need(t, program)
			b := harness.NewAs(t, harness.Unprivileged(), 40)
			const list = `connect = ["api.example.test", "localhost:8200"]`
			assert.Equal(t, strings.Repeat("hello\n", len(strings.Fields(c.listed))),
				scriptUnderRule(b, "for url in "+c.listed+"; do "+c.command+"$url; done", list, `denials = "stop"`))
			refused := scriptUnderRule(b, c.command+c.unlisted, list, `denials = "list"`)
			assert.Contains(t, refused, c.refusal)
			assert.Contains(t, refused, "to allow it, add connect = ")
		})
	}
}

func TestConnectGoesOnThroughTheUsersProxyAndHidesItsPassword(t *testing.T) {
	t.Parallel()
	if harness.InOwnNetwork(t) {
		return
	}
	harness.Need(t, "curl")
	mockServer(t, ":80", (*httptest.Server).Start, sayHello)
	mockServer(t, "127.0.0.1:3128", (*httptest.Server).Start, func(w http.ResponseWriter, r *http.Request) {
		_, _ = fmt.Fprintln(w, r.Host, r.Header.Get("Proxy-Authorization"))
	})
	b := harness.NewAs(t, harness.Unprivileged(), 40)
	b.Setenv("http_proxy=http://me:made-up@127.0.0.1:3128", "NO_PROXY=api.example.test")
	const list = `connect = ["*.example.test"]`
	const script = `env | grep -ic made-up; curl -sS unresolved.example.test api.example.test`
	assert.Equal(t, "0\nunresolved.example.test Basic bWU6bWFkZS11cA==\nhello\n",
		scriptUnderRule(b, script, list, `env = ["*_proxy"]`))
	assert.Equal(t, "0\nunresolved.example.test \nhello\n",
		scriptUnderRule(b, script, list, `set = { http_proxy = "127.0.0.1:3128" }`))

	b.Setenv("http_proxy=http://me:made-up@127.0.0.1:1", "SHIM_LOG=trace")
	logged := scriptUnderRule(b, "curl -sS unresolved.example.test", list)
	assert.Contains(t, logged, "curl: (7) Failed to connect to 127.0.0.1 port 1")
	assert.NotContains(t, logged, "made-up")

	b.Setenv("http_proxy=socks5h://me:made-up@127.0.0.1:1", "SHIM_LOG=")
	logged = scriptUnderRule(b, "env", list)
	assert.Contains(t, logged, `http_proxy holds a password, which shim can hide only for an http:// proxy`)
	assert.NotContains(t, logged, "made-up")
	assert.Contains(t, scriptUnderRule(b, "env", list, `env = ["http_proxy"]`), "http_proxy=socks5h://me:made-up@")
}

func TestAPluginHoldsAThousandConnectionsAtOnce(t *testing.T) {
	t.Parallel()
	if harness.InOwnNetwork(t) {
		return
	}
	mockServer(t, ":80", (*httptest.Server).Start, sayHello)
	b := harness.NewAs(t, harness.Unprivileged(), 40)
	const list = `connect = ["api.example.test"]`
	require.Equal(t, "<nil>\n", scriptUnderRule(b, "try crowd api.example.test:80 1000", list))
}

func TestTLSCertificateReadsOnlyAListedServer(t *testing.T) {
	t.Parallel()
	if harness.InOwnNetwork(t) {
		return
	}
	server := mockServer(t, ":443", (*httptest.Server).StartTLS, sayHello)
	b, tf := harness.NewAs(t, harness.Unprivileged(), 40), harness.NewTerraform(t)
	b.InitWith(tf, `data "tls_certificate" "c" {
  url          = "https://api.example.test"
  verify_chain = false
}
output "serial" { value = data.tls_certificate.c.certificates[0].serial_number }
`, "tls")
	plan := func(entry string) harness.Result {
		return b.Run(b.Shim(underRule(b, fmt.Sprintf("connect = [%q]", entry)), tf, "plan", "-no-color")...)
	}
	r := plan("api.example.test:443")
	require.Contains(t, r.Stdout, server.Certificate().SerialNumber.String(), r.Stderr)
	require.Empty(t, r.Stderr)
	r = plan("v6.example.test:443")
	require.NotZero(t, r.Status)
	require.Contains(t, r.Text(), `add connect = ["api.example.test:443"]`)
}

func TestDoctorShowsConnect(t *testing.T) {
	t.Parallel()
	b := harness.New(t, 40)
	plugin := b.Write("terraform-provider-x", b.Read(harness.Fake(t)))
	doctor := []string{harness.Shim(t), "doctor"}
	for list, shown := range map[string]string{
		`["API.example.test.:443", "10.0.0.0/8"]`: `api.example.test:443,? 10.0.0.0/8`, "[]": "nothing",
	} {
		r := b.Must(slices.Concat(doctor, underRule(b, "connect = "+list), []string{plugin})...)
		assert.Regexp(t, "connect:? +"+shown, r.Stdout)
	}
}

func TestALaunchHasAGateOnlyIfItNeedsOneAndNeverAProxy(t *testing.T) {
	t.Parallel()
	for rule, want := range map[string]struct{ supervisor, gate bool }{
		`denials = "off"`: {}, "": {true, true}, "connect = []": {true, true},
	} {
		b := harness.New(t, 40)
		_, plugin := b.Wrap(underRule(b, rule))
		assert.NotContains(t, b.Read(fmt.Sprintf("/proc/%d/environ", plugin.Pid)), "PROXY", rule)
		supervisor := harness.Watcher(plugin.Pid)
		require.Equal(t, want.supervisor, supervisor != 0, rule)
		hasListener := func() bool {
			files, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", supervisor))
			return slices.ContainsFunc(files, func(file string) bool {
				target, _ := os.Readlink(file)
				return strings.Contains(target, "seccomp")
			})
		}
		harness.Eventually(t, "only a gate has a listener", func() bool { return hasListener() == want.gate })
	}
}

// perf starts its command that way.
func TestConnectWorksWithSIGWINCHBlocked(t *testing.T) {
	t.Parallel()
	b := harness.New(t, 40)
	host := fakeHost(b, underRule(b, "connect = []"), harness.Fake(t))
	b.Must(append([]string{"env", "--block-signal=WINCH"}, host...)...)
}
