package network

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

func TestConnectGoesOnThroughTheUsersProxyAndHidesItsPassword(t *testing.T) {
	t.Parallel()
	if harness.InOwnNetwork(t) {
		return
	}
	harness.Need(t, "curl")
	startServers(t)
	b := newBox(t)
	under := func(script string, lines ...string) string {
		output, said := run(b, policy(b, "*.example.test", lines...), script)
		return output + said
	}
	// Port 81 stands in for the proxy, and shows the request that it gets.
	b.Setenv("http_proxy=http://me:made-up@127.0.0.1:81", "NO_PROXY=api.example.test")
	const script = `env | grep -ic made-up; curl -sS unresolved.example.test api.example.test`
	const answers = `(?s)^0\nGET http://unresolved.example.test/ .*\r\n\r\nhello api.example.test\n$`
	got := under(script, `env = ["*_proxy"]`)
	assert.Regexp(t, answers, got)
	assert.Contains(t, got, "\r\nProxy-Authorization: Basic bWU6bWFkZS11cA==\r\n")
	got = under(script, `set = { http_proxy = "127.0.0.1:81" }`)
	assert.Regexp(t, answers, got)
	assert.NotContains(t, got, "Proxy-Authorization")

	b.Setenv("http_proxy=http://me:made-up@127.0.0.1:82", "SHIM_LOG=trace")
	got = under("curl -sS unresolved.example.test")
	assert.Contains(t, got, "curl: (7) Failed to connect to 127.0.0.1 port 82")
	assert.NotContains(t, got, "made-up")

	b.Setenv("http_proxy=socks5h://me:made-up@127.0.0.1:82", "SHIM_LOG=")
	got = under("env")
	assert.Contains(t, got, `http_proxy holds a password, which shim can hide only for an http:// proxy`)
	assert.NotContains(t, got, "made-up")
	assert.Contains(t, under("env", `env = ["http_proxy"]`), "http_proxy=socks5h://me:made-up@")
}

func TestASOCKSProxyHasToBeListed(t *testing.T) {
	t.Parallel()
	if harness.InOwnNetwork(t) {
		return
	}
	harness.Need(t, "curl")
	startServers(t)
	serve(t, ":1080", serveSOCKS)
	b := newBox(t)
	b.Setenv("ALL_PROXY=socks5h://proxy.corp.test")
	output, said := run(b, policy(b, "web.corp.test", listing), "curl -s web.corp.test; echo $?")
	assert.Equal(t, "7\n", output)
	assert.Contains(t, said, "that is the proxy in ALL_PROXY, and listing it opens all that it reaches")
	assert.Contains(t, said, `add connect = ["proxy.corp.test:1080"]`)
}
