package harness

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

// The accounts in which the AWS provider finds itself.
const (
	AWSKeysAccount = "123456789012" // with the keys alone
	AWSRoleAccount = "222222222222" // with the profile from UseAWSRole
)

// AWS is moto, a mock of AWS. It listens on every IPv4 address of the test's own network.
type AWS struct {
	Port string
}

// StartAWS runs an empty mock until the test ends. The test must be InOwnNetwork.
func StartAWS(t testing.TB) *AWS {
	t.Helper()
	RequireOwnNetwork(t)
	b := New(t, 40)
	b.Setenv("AWS_EC2_METADATA_DISABLED=true")
	// The box would end it after the time that one command may take.
	program := toolWithDeps(t, "moto=5.1.22") + "/bin/moto_server"
	moto := exec.CommandContext(t.Context(), program, "--host", "0.0.0.0", "--port", "0")
	moto.Dir, moto.Env = b.Dir, b.Env
	moto.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	stderr, err := moto.StderrPipe()
	require.NoError(t, err)
	require.NoError(t, moto.Start())
	t.Cleanup(func() { _ = moto.Wait() })

	var said strings.Builder
	for lines := bufio.NewScanner(io.TeeReader(stderr, &said)); lines.Scan(); {
		if _, port, listens := strings.Cut(lines.Text(), "Running on http://127.0.0.1:"); listens {
			go func() { _, _ = io.Copy(io.Discard, stderr) }() // it logs every request
			return &AWS{Port: port}
		}
	}
	t.Fatalf("moto has ended: %s", &said)
	return nil
}

// Init writes and initialises a configuration whose AWS provider reaches the
// mock at host, such as 127.0.0.1 or api.example.test. It gives the box made-up
// keys in AWS_* variables, and adds the output "account". Buckets don't work:
// the provider puts the account before the host's name, which then doesn't resolve.
func (a *AWS) Init(b *Box, terraform, host, config string) {
	b.T.Helper()
	url := "http://" + net.JoinHostPort(host, a.Port)
	b.Setenv("AWS_ACCESS_KEY_ID=made-up-id", "AWS_SECRET_ACCESS_KEY=made-up-key")
	b.Setenv("AWS_EC2_METADATA_DISABLED=true", "AWS_ENDPOINT_URL="+url)
	b.Init(terraform, Require("aws")+fmt.Sprintf(awsProviderBlock, url)+config, AWSProvider(b.T))
}

// The provider ignores AWS_ENDPOINT_URL when it assumes a role, so STS is named here too.
const awsProviderBlock = `provider "aws" {
  region      = "us-east-1"
  max_retries = 1
  endpoints { sts = %q }
}
data "aws_caller_identity" "current" {}
output "account" { value = data.aws_caller_identity.current.account_id }
`

// AWSProvider returns a -plugin-dir with hashicorp/aws.
func AWSProvider(t testing.TB) string { return Tool(t, "terraform-provider-aws=6.46.0") + "/plugins" }

// UseAWSRole writes ~/.aws/config with a default profile that assumes a role in
// AWSRoleAccount, and returns its path. Call it after Init: keys in variables
// win over a profile, so it moves them to ~/.aws/credentials. A provider that can
// read only that file goes on in AWSKeysAccount, without a word.
func (b *Box) UseAWSRole() string {
	b.Setenv("AWS_ACCESS_KEY_ID=", "AWS_SECRET_ACCESS_KEY=")
	b.Write(b.Root+"/home/.aws/credentials",
		"[default]\naws_access_key_id = made-up-id\naws_secret_access_key = made-up-key\n")
	return b.Write(b.Root+"/home/.aws/config",
		"[default]\nrole_arn = arn:aws:iam::"+AWSRoleAccount+":role/deploy\nsource_profile = default\n")
}

// AWSResources is a configuration of n resources that moto makes at once.
func AWSResources(n int) string {
	return fmt.Sprintf(`resource "aws_ssm_parameter" "p" {
  count = %d
  name  = "/test/${count.index}"
  type  = "String"
  value = "value ${count.index}"
}
`, n)
}

// toolWithDeps is Tool for a package that needs its dependencies. Those name
// the directory that they were installed in, so the package is used in place.
func toolWithDeps(t testing.TB, spec string) string {
	t.Helper()
	if path := stagedElsewhere(t, request{Tool: spec, WithDeps: true}); path != "" {
		return path
	}
	var stderr strings.Builder
	install := exec.Command(filepath.Join(Root(), "scripts/tool"), "--with-deps", spec)
	install.Stderr = &stderr
	dir, err := install.Output()
	if err != nil {
		Need(t, "micromamba")
		Skip(t, "%s", fmt.Sprintf("%s: %v\n%s", spec, err, &stderr))
	}
	return strings.TrimSpace(string(dir))
}
