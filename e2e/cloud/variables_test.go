package cloud

import (
	"cmp"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

// runUnder runs a command under a policy of one rule, which stops at a denial.
func runUnder(b *harness.Box, rule string, argv ...string) harness.Result {
	policy := b.Write(b.Root+"/policy.toml", "version = 1\ndenials = 'stop'\n[[plugin]]\n"+rule)
	return b.Run(b.Shim([]string{"--policy", policy}, argv...)...)
}

// draftFrom audits a command, and returns what runs a command under the draft.
func draftFrom(b *harness.Box, argv ...string) func(argv ...string) harness.Result {
	draft := b.Root + "/draft.toml"
	b.Must(b.Shim([]string{"--audit", draft}, argv...)...)
	return func(argv ...string) harness.Result { return b.Run(b.Shim([]string{"--policy", draft}, argv...)...) }
}

func requireVariableDenied(t *testing.T, name string, r harness.Result) {
	t.Helper()
	require.Equal(t, 1, r.Status, r.Text())
	require.Regexp(t, fmt.Sprintf(`the variable %s\b.*add env = \["%[1]s"\]`, name), r.Text())
}

func requireSilent(t *testing.T, want string, r harness.Result) {
	t.Helper()
	require.Empty(t, r.Stderr)
	require.Zero(t, r.Status)
	require.Contains(t, r.Stdout, want)
}

func TestAWithheldProfileSwitchesNoAccountInSilence(t *testing.T) {
	t.Parallel()
	if harness.InOwnNetwork(t) {
		return
	}
	b, tf := harness.NewAs(t, harness.Unprivileged(), 40), harness.NewTerraform(t)
	harness.StartAWS(t).Init(b, tf, "127.0.0.1", "")
	config := b.UseAWSRole()
	b.Write(config, "[profile staging]"+b.Read(config)[len("[default]"):])
	b.Setenv("AWS_PROFILE=staging", "AWS_REGION=us-east-1")
	const rule = "match = 'hashicorp/aws'\nread = ['~/.aws']\nenv = ['AWS_REGION', 'AWS_ENDPOINT_URL', 'AWS_EC2_*'"

	r := runUnder(b, rule+"]", tf, "plan", "-no-color")
	requireVariableDenied(t, "AWS_PROFILE", r)
	require.NotContains(t, r.Stdout, harness.AWSKeysAccount)
	requireSilent(t, harness.AWSRoleAccount, runUnder(b, rule+", 'AWS_PROFILE']", tf, "plan", "-no-color"))
}

const clusterThroughAWS = `provider "kubernetes" {
  host     = %q
  insecure = true
  exec {
    api_version = "client.authentication.k8s.io/v1beta1"
    command     = "aws"
    args        = ["eks", "get-token", "--cluster-name", "main"]
  }
}
data "kubernetes_config_map_v1" "caller" {
  metadata { name = "caller" }
}
output "caller" { value = data.kubernetes_config_map_v1.caller.data.token }
`

const awsLibrary = `printf '{"kind": "ExecCredential", "apiVersion": "client.authentication.k8s.io/v1beta1",
	"status": {"token": "key-of-%s"}}' "${AWS_PROFILE:-default}"`

func TestAProgramThatAProviderStartsMissesNoProfileInSilence(t *testing.T) {
	t.Parallel()
	if harness.InOwnNetwork(t) {
		return
	}
	cluster := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		const configMap = `{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "caller"}, "data": {"token": %q}}`
		_, _ = fmt.Fprintf(w, configMap, r.Header.Get("Authorization"))
	}))
	t.Cleanup(cluster.Close)
	b, tf := harness.NewAs(t, harness.Unprivileged(), 40), harness.NewTerraform(t)
	tools := b.Mkdir(b.Root + "/tools")
	b.Script(tools+"/bin/aws", ". "+b.Write(tools+"/site-packages/awscli", awsLibrary))
	b.Setenv("PATH=" + tools + "/bin:/usr/bin:/bin")
	b.Init(tf, harness.Require("kubernetes")+fmt.Sprintf(clusterThroughAWS, cluster.URL),
		harness.Tool(t, "terraform-provider-kubernetes=3.1.0")+"/plugins")
	plan := []string{tf, "plan", "-no-color"}
	underDraft := draftFrom(b, plan...)

	b.Setenv("AWS_PROFILE=prod")
	requireSilent(t, "key-of-prod", b.Run(plan...))
	requireSilent(t, "key-of-prod", underDraft(plan...))
	rule := fmt.Sprintf("match = 'hashicorp/kubernetes'\nread = [%q]\n", tools)
	r := runUnder(b, rule, plan...)
	require.Equal(t, 1, r.Status)
	require.Regexp(t, `the variable AWS_PROFILE\b.*it runs aws, .*add env = \["AWS_\*"\]`, r.Text())
	require.NotContains(t, r.Stdout, "key-of-default")
	requireSilent(t, "key-of-default", runUnder(b, rule+"ignore = ['AWS_*']", plan...))
}

func TestAWithheldDatabaseMakesNoSchemaElsewhere(t *testing.T) {
	t.Parallel()
	if harness.InOwnNetwork(t) {
		return
	}
	installed, _ := filepath.Glob("/usr/lib/postgresql/*/bin")
	if len(installed) == 0 {
		harness.Skip(t, "%s is not installed", "Debian's postgresql")
	}
	server, bin := harness.NewAs(t, cmp.Or(os.Geteuid(), 65534), 40), installed[0] // it needs an account, and not root's
	server.Must(bin+"/initdb", "--no-sync", "-A", "trust", "-U", "admin", "db")
	server.Must(bin+"/pg_ctl", "start", "-D", "db", "-l", "log", "-o", "-F -h 127.0.0.1 -k ''")
	defer server.Must(bin+"/pg_ctl", "stop", "-D", "db", "-m", "immediate")
	query := func(database, sql string) string {
		return server.Must(bin+"/psql", "-h", "127.0.0.1", "-U", "admin", "-Atc", sql, database).Stdout
	}
	schemas := func(database string) string {
		return query(database, "select nspname from pg_namespace where nspname = 'orders'")
	}
	query("postgres", "create database app")

	b, tf := harness.NewAs(t, harness.Unprivileged(), 40), harness.NewTerraform(t)
	b.Init(tf, harness.Require("postgresql")+`provider "postgresql" {
  host     = "127.0.0.1"
  username = "admin"
  sslmode  = "disable"
}
resource "postgresql_schema" "orders" { name = "orders" }
`, harness.Tool(t, "terraform-provider-postgresql=1.26.0")+"/plugins")
	apply := []string{tf, "apply", "-auto-approve", "-no-color"}
	underDraft := draftFrom(b, apply...)
	b.Must(tf, "destroy", "-auto-approve")

	b.Setenv("PGDATABASE=app")
	requireVariableDenied(t, "PGDATABASE", runUnder(b, "match = 'hashicorp/postgresql'", apply...))
	requireSilent(t, "1 added", underDraft(apply...))
	require.Equal(t, []string{"", "orders\n"}, []string{schemas("postgres"), schemas("app")})
}

func TestAVariableWithADollarInEnvIsKept(t *testing.T) {
	t.Parallel()
	b, tf := harness.New(t, 40), harness.NewTerraform(t)
	b.InitWith(tf, `data "external" "mode" { program = ["sh", "-c", "echo {\\\"mode\\\":\\\"$(printenv APP_MODE)\\\"}"] }
output "mode" { value = data.external.mode.result.mode }`, "external")
	b.Setenv("APP_MODE=blue")
	requireSilent(t, `"blue"`, runUnder(b, "match = 'hashicorp/external'\nenv = ['$APP_MODE']", tf, "plan", "-no-color"))
}
