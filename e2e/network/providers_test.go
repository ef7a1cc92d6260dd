package network

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

// plansAsBare checks a plan under the policy and in an audit.
func plansAsBare(b *harness.Box, terraform, connect, want string) {
	plan := []string{terraform, "plan", "-no-color"}
	bare := b.Must(plan...).Stdout
	require.Contains(b.T, bare, want)
	for _, flags := range [][]string{policy(b, connect), {"--audit", b.Root + "/draft.toml"}} {
		r := b.Run(b.Shim(flags, plan...)...)
		_, result, _ := strings.Cut(bare, "Changes to Outputs") // what comes before has timings
		assert.Contains(b.T, r.Stdout, "Changes to Outputs"+result, r.Stderr)
		if flags[0] == "--policy" {
			assert.Empty(b.T, r.Stderr)
		}
	}
}

func TestPostgreSQLsClientsReachAListedName(t *testing.T) {
	t.Parallel()
	if harness.InOwnNetwork(t) {
		return
	}
	installed, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb")
	if len(installed) == 0 {
		harness.Skip(t, "%s is not installed", "Debian's postgresql")
	}
	startServers(t)
	b, bin := newBox(t), filepath.Dir(installed[0])
	b.Must(bin+"/initdb", "--no-sync", "-U", "admin", "db")
	b.Write("db/pg_hba.conf", "host all all all trust\n")
	server := b.Start(bin+"/postgres", "-D", "db", "-F", "-k", "", "-h", harness.ServerIP)
	t.Cleanup(func() { _ = server.Process.Signal(os.Interrupt); server.Status() }) // so that it ends its children
	harness.Eventually(t, "it is ready", func() bool {
		return b.Run(bin+"/pg_isready", "-h", harness.ServerIP).Status == 0
	})

	const connect = "db.corp.test:5432"
	compare(t, stageFiles(t), trial{
		connect: connect, script: bin + "/psql -XAt -h db.corp.test -U admin -c 'select 6 * 7' postgres", want: "42\n",
	})
	b, terraform := newBox(t), harness.NewTerraform(t)
	b.Init(terraform, harness.Require("postgresql")+`provider "postgresql" {
  host     = "db.corp.test"
  username = "admin"
  sslmode  = "disable"
}
data "postgresql_schemas" "all" { database = "postgres" }
output "schemas" { value = data.postgresql_schemas.all.schemas }
`, harness.Tool(t, "terraform-provider-postgresql=1.26.0")+"/plugins")
	plansAsBare(b, terraform, connect, `"public"`)
}

func TestTLSCertificateReadsOnlyAListedServer(t *testing.T) {
	t.Parallel()
	if harness.InOwnNetwork(t) {
		return
	}
	startServers(t)
	b, terraform := newBox(t), harness.NewTerraform(t)
	b.InitWith(terraform, `data "tls_certificate" "c" {
  for_each     = toset(["https://web.corp.test", "tls://web.corp.test:443"])
  url          = each.key
  verify_chain = false
}
output "issuers" { value = [for c in data.tls_certificate.c : c.certificates[0].issuer] }
`, "tls")
	plansAsBare(b, terraform, "web.corp.test:443", "Acme Co")

	r := b.Run(b.Shim(policy(b, "web.corp.test:80"), terraform, "plan", "-no-color")...)
	require.NotZero(t, r.Status)
	require.Contains(t, r.Text(), `add connect = ["web.corp.test:443"]`)
}

const awsPolicy = `version = 1
[[plugin]]
match = "hashicorp/aws"
env = ["AWS_*"]
`

func TestTheAWSProviderReachesOnlyItsListedName(t *testing.T) {
	t.Parallel()
	if harness.InOwnNetwork(t) {
		return
	}
	b, tf, aws := harness.NewAs(t, harness.Unprivileged(), 40), harness.NewTerraform(t), harness.StartAWS(t)
	harness.StartDNS(t, harness.Zone{"aws.corp.test": harness.ServerIP})
	aws.Init(b, tf, "aws.corp.test", harness.AWSResources(2))
	under := func(name string, args ...string) harness.Result {
		policy := b.Write(b.Root+"/policy.toml", awsPolicy+fmt.Sprintf("connect = [\"%s:%s\"]\n", name, aws.Port))
		return b.Run(append(b.Shim([]string{"--policy", policy}, tf), append(args, "-no-color")...)...)
	}
	for _, step := range [][]string{
		{"2 to add", "plan"}, {"2 added", "apply", "-auto-approve"}, {"2 destroyed", "destroy", "-auto-approve"},
	} {
		r := under("*.corp.test", step[1:]...)
		require.Empty(t, r.Stderr)
		require.Contains(t, r.Stdout, step[0])
	}
	r := under("other.corp.test", "plan")
	require.NotZero(t, r.Status)
	require.Contains(t, r.Text(), "its policy denied connecting to aws.corp.test")
}

// The AWS SDK gives up on "no such host", but retries most other errors 25 times, up to 300 s apart.
func TestAnAWSEndpointThatDoesNotResolveFailsAsItDoesBare(t *testing.T) {
	t.Parallel()
	if harness.InOwnNetwork(t) {
		return
	}
	b, tf := harness.NewAs(t, harness.Unprivileged(), 40), harness.NewTerraform(t)
	harness.StartDNS(t, nil)
	b.Setenv("AWS_ACCESS_KEY_ID=made-up-id", "AWS_SECRET_ACCESS_KEY=made-up-key", "AWS_EC2_METADATA_DISABLED=true")
	b.Init(tf, harness.Require("aws")+`provider "aws" {
  region = "us-east-1"
  endpoints { sts = "http://absent.corp.test" }
}
data "aws_caller_identity" "current" {}
`, harness.AWSProvider(t))
	plan := []string{tf, "plan", "-no-color"}
	policy := b.Write(b.Root+"/policy.toml", awsPolicy+`connect = ["absent.corp.test:80"]`)
	for _, argv := range [][]string{
		plan, b.Shim([]string{"--policy", policy}, plan...), b.Shim([]string{"--audit", "draft.toml"}, plan...),
	} {
		r := b.Run(argv...)
		require.Equal(t, 1, r.Status)
		require.Contains(t, r.Text(), "lookup absent.corp.test on "+harness.ResolverIP+":53: no such host")
		require.NotContains(t, r.Text(), "denied")
	}
}
