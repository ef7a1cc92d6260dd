package cloud

import (
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

// The google provider asks for default credentials even when it has a token, and discards the answer.
func TestAMetadataServerIsTheUsersChoice(t *testing.T) {
	t.Parallel()
	if harness.InOwnNetwork(t) {
		return
	}
	var asked atomic.Int32
	mock := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		asked.Add(1)
		_, _ = io.WriteString(w, "made-up")
	}))
	defer mock.Close()
	// It also asks whose token it has, and goes on when that server's certificate is unknown.
	harness.StartDNS(t, harness.Zone{"*.googleapis.com": harness.ServerIP})
	listener, err := net.Listen("tcp", harness.ServerIP+":443")
	require.NoError(t, err)
	api := &httptest.Server{Listener: listener, Config: &http.Server{ErrorLog: log.New(io.Discard, "", 0)}}
	api.StartTLS()
	defer api.Close()
	address := mock.Listener.Addr().String()
	b, tf := harness.NewAs(t, harness.Unprivileged(), 40), harness.NewTerraform(t)
	b.Setenv("GCE_METADATA_HOST="+address, "GOOGLE_OAUTH_ACCESS_TOKEN=made-up", "GOOGLE_PROJECT=made-up")
	b.Init(tf, harness.Require("google")+`resource "google_pubsub_topic" "t" { name = "made-up" }`,
		harness.Tool(t, "terraform-provider-google=7.33.0")+"/plugins")
	// The provider always keeps GCE_METADATA_HOST, so that it asks nothing but the mock.
	const rule = "version = 1\n[[plugin]]\nmatch = \"hashicorp/google\"\nenv = [\"GCE_METADATA_HOST\"]\nconnect = []\n"
	draft := b.Write(b.Root+"/policy.toml", rule)
	plan := func(flag string) harness.Result {
		return b.Run(b.Shim([]string{flag, draft}, tf, "plan", "-no-color")...)
	}

	audited := plan("--audit")
	require.Contains(t, audited.Stdout, "1 to add", audited.Stderr)
	require.NotZero(t, asked.Swap(0))
	require.Contains(t, b.Read(draft), "# Left out: "+address+" is a metadata server")
	require.NotRegexp(t, `(?m)^connect = .*`+address, b.Read(draft))

	stopped := plan("--policy")
	require.Equal(t, 1, stopped.Status)
	require.Contains(t, stopped.Text(), `to allow it, add connect = ["`+address+`"]`)
	offered := regexp.MustCompile(`ignore = \[.*?\]`).FindString(stopped.Text())
	b.Write(draft, strings.TrimSpace(b.Read(draft))+"\n"+offered+"\n")
	require.Equal(t, harness.Result{Stdout: audited.Stdout}, plan("--policy"), b.Read(draft))
	require.Zero(t, asked.Load())
}
