package cloud

import (
	"fmt"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

var estateProviders = []string{"archive", "aws", "external", "kubernetes", "local", "postgresql", "vault"}

// estateModule is an application, as a team would write it once for all its environments.
const estateModule = `
variable "name" {}
data "aws_caller_identity" "current" {}
data "external" "release" { program = ["python3", "${path.module}/scripts/release.py"] }
data "kubernetes_config_map_v1" "cluster" {
  metadata { name = var.name }
}
data "archive_file" "code" {
  type        = "zip"
  source_dir  = "${path.module}/lambda"
  output_path = "build/${var.name}.zip"
}
resource "aws_iam_role" "app" {
  name = var.name
  assume_role_policy = jsonencode({
    Version   = "2012-10-17"
    Statement = [{ Effect = "Allow", Action = "sts:AssumeRole", Principal = { Service = "lambda.amazonaws.com" } }]
  })
}
resource "aws_lambda_function" "app" {
  function_name = var.name
  role          = aws_iam_role.app.arn
  runtime       = "python3.12"
  handler       = "index.handler"
  filename      = data.archive_file.code.output_path
}
resource "aws_s3_bucket" "site" { bucket = var.name }
resource "aws_s3_object" "page" {
  for_each = fileset("${path.module}/site", "*.html")
  bucket   = aws_s3_bucket.site.id
  key      = each.key
  source   = "${path.module}/site/${each.key}"
}
resource "postgresql_role" "app" { name = var.name }
resource "vault_kv_secret_v2" "app" {
  mount     = "secret"
  name      = var.name
  data_json = jsonencode({ role = postgresql_role.app.name })
}
resource "local_file" "summary" {
  filename = "out/${var.name}.txt"
  content  = aws_lambda_function.app.arn
}
output "summary" {
  value = join(" ", [
    local_file.summary.content, data.external.release.result.stage, data.external.release.result.commit,
    data.kubernetes_config_map_v1.cluster.data.cluster,
  ])
}
`

const releaseScript = `import json, os, subprocess
commit = subprocess.check_output(["git", "describe", "--always", "--dirty"], text=True).strip()
print(json.dumps({"commit": commit, "stage": os.environ.get("DEPLOY_STAGE", "none")}))
`

const kubeconfig = `current-context: c
contexts: [{name: c, context: {cluster: c, user: u}}]
clusters: [{name: c, cluster: {server: "https://%s"}}]
users: [{name: u, user: {token: made-up}}]
`

// A stage is all that differs between the test environment and production.
type stage struct {
	name, account, region string
	checkout, unit        string
	pages                 []string
	localProvider         func(testing.TB) string
	logIn                 func(b *harness.Box) // to AWS and Vault
}

var (
	testStage = stage{
		name: "test", account: harness.AWSKeysAccount, region: "us-east-1", checkout: "infra", unit: "live/test",
		pages: []string{"index.html", "error.html"}, localProvider: harness.LocalProvider,
		logIn: func(b *harness.Box) {
			b.Setenv("AWS_ACCESS_KEY_ID=made-up-id", "AWS_SECRET_ACCESS_KEY=made-up-key", "AWS_REGION=us-east-1")
			b.Setenv("VAULT_TOKEN=" + vaultToken)
		},
	}
	production = stage{
		name: "prod", account: harness.AWSRoleAccount, region: "eu-west-1", checkout: "builds/17/src", unit: "live/prod/eu",
		pages:         []string{"index.html", "error.html", "legal.html"},
		localProvider: func(t testing.TB) string { return harness.Provider(t, "local") },
		logIn: func(b *harness.Box) {
			b.Setenv("AWS_PROFILE=prod")
			b.Write(b.Root+"/home/.aws/credentials", "[ci]\naws_access_key_id = made-up-id\naws_secret_access_key = made-up\n")
			b.Write(b.Root+"/home/.aws/config", "[profile prod]\nregion = eu-west-1\nsource_profile = ci\n"+
				"role_arn = arn:aws:iam::"+harness.AWSRoleAccount+":role/deploy\n")
			b.Write(b.Root+"/home/.vault-token", vaultToken)
		},
	}
)

// An estate is a stage that is checked out, and ready to be applied by a host.
type estate struct {
	stage
	*harness.Box
	host, app string
}

func (s stage) cluster() string { return s.name + ".gr7." + s.region + ".eks.amazonaws.com" }

func (s stage) checkOut(t *testing.T, way, authority string) estate {
	b := harness.NewAs(t, harness.Unprivileged(), 40)
	e := estate{stage: s, Box: b, host: harness.NewTerraform(t), app: "app-" + s.name + "-" + way}
	plugins := "-plugin-dir=" + harness.AWSProvider(t) + " -plugin-dir=" + s.localProvider(t)
	for _, name := range []string{"archive", "external", "kubernetes", "postgresql", "vault"} {
		plugins += " -plugin-dir=" + harness.Provider(t, name)
	}
	s.logIn(b)
	b.Setenv(
		"TF_CLI_ARGS_init="+plugins, "SSL_CERT_FILE="+b.Write(b.Root+"/"+s.name+"-ca.pem", authority),
		"AWS_EC2_METADATA_DISABLED=true", "VAULT_ADDR=http://"+vaultAddress, "DEPLOY_STAGE="+s.name, "GITHUB_TOKEN=made-up",
		"PGHOST="+s.name+".abc."+s.region+".rds.amazonaws.com", "PGUSER=admin", "PGPASSWORD="+postgresPassword,
		"PGSSLMODE=disable", "KUBE_CONFIG_PATH="+b.Write(b.Root+"/home/.kube/"+s.name, fmt.Sprintf(kubeconfig, s.cluster())),
	)
	b.Write(b.Root+"/home/.ssh/id_ed25519", "made-up")

	b.Dir = b.Mkdir(s.checkout)
	b.Write(".gitignore", ".terraform*\n.terragrunt-cache\n*.tfstate*\nbuild\nout\n")
	b.Write("modules/app/main.tf", harness.Require(estateProviders...)+estateModule)
	b.Write("modules/app/lambda/index.py", "def handler(event, context): pass\n")
	b.Write("modules/app/scripts/release.py", releaseScript)
	for _, page := range s.pages {
		b.Write("modules/app/site/"+page, page)
	}
	up := strings.Repeat("../", 1+strings.Count(s.unit, "/"))
	if way == "terragrunt" {
		b.Setenv("TG_TF_PATH="+e.host, "TG_NO_COLOR=true", "TG_NON_INTERACTIVE=true")
		e.host = harness.Terragrunt(t)
		b.Write(s.unit+"/terragrunt.hcl", fmt.Sprintf(
			"terraform { source = %q }\ninputs = { name = %q }\n", up+"modules//app", e.app))
	} else {
		b.Write(s.unit+"/main.tf", fmt.Sprintf(
			"module \"app\" {\n source = %q\n name = %q\n}\noutput \"summary\" { value = module.app.summary }\n",
			up+"modules/app", e.app))
	}
	b.Must("sh", "-ec", "git init -q; git add -A; git -c user.name=a -c user.email=a@example.test commit -qm a")
	b.Dir = b.Path(s.unit)
	b.Must(e.host, "init", "-no-color")
	return e
}

// applyAndDestroy returns all that shim has said.
func (e estate) applyAndDestroy(flags ...string) (said string) {
	run := func(command string) string {
		r := e.Must(e.Shim(flags, e.host, command, "-auto-approve", "-no-color")...)
		for line := range strings.Lines(r.Stderr) {
			if strings.Contains(line, "shim: ") {
				said += line
			}
		}
		return r.Text()
	}
	commit := strings.TrimSpace(e.Must("git", "describe", "--always").Stdout)
	function := fmt.Sprintf("arn:aws:lambda:%s:%s:function:%s", e.region, e.account, e.app)
	require.Contains(e.T, run("apply"), strings.Join([]string{function, e.name, commit, e.cluster()}, " ")+`"`)
	require.Contains(e.T, run("destroy"), fmt.Sprint(6+len(e.pages), " destroyed"))
	return said
}

func TestADraftFromATestEnvironmentWorksInProduction(t *testing.T) {
	t.Parallel()
	if harness.InOwnNetwork(t) {
		return
	}
	harness.Need(t, "git")
	harness.Need(t, "python3")
	authority := startEstateServers(t)
	for _, way := range []string{"terraform", "terragrunt"} {
		t.Run(way, func(t *testing.T) {
			t.Parallel()
			test := testStage.checkOut(t, way, authority)
			policy := test.Root + "/policy.toml"
			test.applyAndDestroy("--audit", policy)
			draft := strings.Replace(test.Read(policy), "# withhold", "withhold", 1) // the script needs no login
			test.Write(policy, draft)
			t.Log("\n" + draft)
			assert.Less(t, len(strings.Fields(draft)), 350, "a person can read it in two minutes")
			assert.Equal(t, 1, strings.Count(draft, "Left out"))
			assert.NotRegexp(t, `(?m)^[^#].*(/tmp|-test|us-east|\.\./)`, draft, "it names nothing of the test environment")
			if way == "terraform" {
				assert.Subset(t, entries(draft), entries(harness.CodeBlock(t, "docs/adopting.md", "## 2. Review", "toml")))
			}

			prod := production.checkOut(t, way, authority)
			require.Empty(t, prod.applyAndDestroy("--policy", policy))
			prod.requireClosed(draft)
		})
	}
}

// entries returns all that the lists of a policy hold.
func entries(policy string) (all []string) {
	for _, list := range regexp.MustCompile(`= \[(.*)\]`).FindAllStringSubmatch(policy, -1) {
		all = append(all, strings.Split(list[1], ", ")...)
	}
	return all
}

// requireClosed puts a script in the place of each provider, and sees what the draft lets that have.
func (e estate) requireClosed(draft string) {
	owners := map[string]string{
		"~/.ssh/id_ed25519": "", "~/.aws/credentials": "aws", "~/.vault-token": "vault", "~/.kube/prod": "kubernetes",
		"GITHUB_TOKEN": "", "AWS_PROFILE": "aws", "PGPASSWORD": "postgresql", "VAULT_ADDR": "vault",
		"else.example.test:443": "", "[" + harness.ServerIPv6 + "]:443": "", vaultAddress: "vault",
		"db.rds.amazonaws.com:5432": "postgresql",
	}
	var script strings.Builder
	for thing := range owners {
		try := "printenv " + thing
		if strings.HasPrefix(thing, "~") {
			try = "cat " + thing
		} else if strings.Contains(thing, ":") {
			try = "try connect tcp " + thing + " | grep nil"
		}
		fmt.Fprintf(&script, "%s >/dev/null && echo 'has %s'\n", try, thing)
	}
	listing := e.Write(e.Root+"/listing.toml", strings.Replace(draft, `"stop"`, `"list"`, 1))
	fake := harness.Fake(e.T)
	for _, name := range estateProviders {
		dir := filepath.Join(e.Root, "stand-ins/registry.terraform.io/hashicorp", name, "9.0.0/linux_"+runtime.GOARCH)
		standIn, log := e.Write(dir+"/terraform-provider-"+name, e.Read(fake)), e.Write(e.Root+"/plugin.log", "")
		e.Must(e.Shim([]string{"--host", "fake", "--policy", listing},
			fake, "host", "-log", log, standIn, "script", script.String())...)
		for thing, owner := range owners {
			assert.Equal(e.T, owner == name, strings.Contains(e.Read(log), "has "+thing+"\n"), "%s and %s", name, thing)
		}
	}
}
