package cloud

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

// These are real providers whose reply is false after a denied call.

// SDKv2 saves the planned values along with its error.
func TestAnUploadThatWasDeniedItsFileIsMadeByTheNextApply(t *testing.T) {
	inStopScenes(t, map[string]func(*testing.T, *harness.AWS){"Terraform": func(t *testing.T, mock *harness.AWS) {
		tf := harness.NewTerraform(t)
		s := newStopScene(t, mock, tf, `variable "file" {}
resource "aws_s3_object" "o" {
  bucket      = "existing"
  key         = "TAG"
  source      = var.file
  source_hash = filemd5(var.file)
}
`)
		s.Must(tf, "apply", "-auto-approve", "-var=file="+s.Write("old/page", "old"))
		moved := "-var=file=" + s.Write("new/page", "new")
		s.start(tf, "apply", "-auto-approve", moved)
		s.requireStopped(0, "denied reading "+s.Path("new/page"))
		require.Equal(t, "old", askMock(t, mock, "s3", http.MethodGet, "/existing/"+s.tag))

		policy := s.Root + "/policy.toml"
		s.Write(policy, strings.Replace(s.Read(policy), "connect =", "read = [\"new\"]\nconnect =", 1))
		s.Must(s.Shim([]string{"--policy", policy}, tf, "apply", "-auto-approve", moved)...)
		require.Equal(t, "new", askMock(t, mock, "s3", http.MethodGet, "/existing/"+s.tag))
	}})
}

// cluster is as much of Kubernetes as Helm needs for one release of a chart without templates: it keeps one Secret.
type cluster struct {
	mu     sync.Mutex
	secret []byte // in protobuf, as the client sends it
}

func (c *cluster) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !strings.Contains(r.URL.Path, "/secrets") {
		_, _ = io.WriteString(w, `{"major": "1", "minor": "30", "gitVersion": "v1.30.0"}`)
		return
	}
	// A message is "k8s\x00", its type as field 1, and the object as field 2.
	field := func(number protowire.Number, content []byte) []byte {
		return protowire.AppendBytes(protowire.AppendTag(nil, number, protowire.BytesType), content)
	}
	kind, object := "Secret", c.secret
	switch {
	case r.Method == http.MethodPost, r.Method == http.MethodPut:
		body, _ := io.ReadAll(r.Body)
		_, _, typeSize := protowire.ConsumeField(body[4:])
		c.secret, _ = protowire.ConsumeBytes(body[4+typeSize+1:])
		object = c.secret
	case r.Method == http.MethodDelete:
		c.secret = nil
	case strings.HasSuffix(r.URL.Path, "/secrets"):
		kind = "SecretList"
		if object != nil {
			object = field(2, object)
		}
	}
	w.Header().Set("Content-Type", "application/vnd.kubernetes.protobuf")
	typeName := append(field(1, []byte("v1")), field(2, []byte(kind))...)
	_, _ = w.Write(slices.Concat([]byte("k8s\x00"), field(1, typeName), field(2, object)))
}

func (c *cluster) hasRelease() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.secret != nil
}

// helm_release takes any error for "already gone".
func TestAReleaseThatCouldNotBeDeletedStaysInTheState(t *testing.T) {
	t.Parallel()
	if harness.InOwnNetwork(t) {
		return
	}
	harness.StartDNS(t, harness.Zone{"cluster.example.test": harness.ServerIP})
	harness.SetResolvConf(t, "nameserver "+harness.ResolverIP, "options timeout:1 attempts:1")
	listener, err := net.Listen("tcp", harness.ServerIP+":8080")
	require.NoError(t, err)
	defer func() { _ = listener.Close() }()
	api := &cluster{}
	go func() { _ = http.Serve(listener, api) }()

	b, tf := harness.NewAs(t, harness.Unprivileged(), 40), harness.NewTerraform(t)
	b.Write("chart/Chart.yaml", "apiVersion: v2\nname: empty\nversion: 1.0.0\n")
	const provider = `provider "helm" { kubernetes = { host = "http://cluster.example.test:8080" } }` + "\n"
	b.InitWith(tf, provider, "helm")
	release := b.Write("release.tf", `resource "helm_release" "r" {
  name                       = "r"
  chart                      = "./chart"
  wait                       = false
  disable_openapi_validation = true
}`)
	b.Must(tf, "apply", "-auto-approve")
	b.Must(tf, "plan", "-destroy", "-out=saved")
	state := b.Read("terraform.tfstate")

	stop := func(connect, denied string, argv ...string) {
		b.Write("terraform.tfstate", state)
		policy := b.Write(b.Root+"/policy.toml", fmt.Sprintf(
			"version = 1\n[[plugin]]\nmatch = \"*\"\nread = [\"chart\"]\nwrite = [\"~\"]\nconnect = [%s]\n", connect))
		r := b.Run(b.Shim([]string{"--policy", policy}, argv...)...)
		require.Equal(t, 1, r.Status, r.Text())
		require.Contains(t, r.Stderr, "denied connecting to "+denied)
		require.NotContains(t, r.Stdout, "Destruction complete")
		require.True(t, api.hasRelease())
		require.Contains(t, b.Read("terraform.tfstate"), "helm_release", r.Text())
	}
	const otherPort, server = `"cluster.example.test:443"`, "cluster.example.test:8080"
	stop(otherPort, server, tf, "apply", "saved")
	stop(otherPort, server, "env", "TF_CLI_ARGS_apply=-destroy", tf, "apply", "-auto-approve", "-refresh=false")
	stop("", "cluster.example.test", tf, "destroy", "-auto-approve", "-refresh=false") // the lookup times out
	b.Write(release, "")
	stop(otherPort, server, tf, "apply", "-auto-approve", "-refresh=false")
}
