package cloud

import (
	"io"
	"net"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

// onPort443 lets the mock answer on the port that the printed policies allow.
func onPort443(t *testing.T, mock *harness.AWS) *harness.AWS {
	listener, err := net.Listen("tcp", harness.ServerIP+":443")
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for front, err := listener.Accept(); err == nil; front, err = listener.Accept() {
			if back, err := net.Dial("tcp", "127.0.0.1:"+mock.Port); err == nil {
				go func() { _, _ = io.Copy(back, front); _ = back.Close() }()
				go func() { _, _ = io.Copy(front, back); _ = front.Close() }()
			}
		}
	}()
	return &harness.AWS{Port: "443"}
}

func TestThePrintedPoliciesLetTheAWSProviderWork(t *testing.T) {
	t.Parallel()
	if harness.InOwnNetwork(t) {
		return
	}
	b, tf := harness.NewAs(t, harness.Unprivileged(), 40), harness.NewTerraform(t)
	onPort443(t, harness.StartAWS(t)).Init(b, tf, "mock.amazonaws.com", harness.AWSResources(1))
	b.UseAWSRole()
	example, err := os.ReadFile(harness.Root() + "/packaging/policy.example.toml")
	require.NoError(t, err)
	for _, policy := range []string{string(example), harness.CodeBlock(t, "README.md", "# plugin-shim", "toml")} {
		r := b.Must(b.Shim([]string{"--policy", b.Write(b.Root+"/policy.toml", policy)}, tf, "plan", "-no-color")...)
		require.Contains(t, r.Stdout, harness.AWSRoleAccount)
		require.Empty(t, r.Stderr)
	}
}
