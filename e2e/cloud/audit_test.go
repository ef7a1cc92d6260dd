package cloud

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

const otherProviders = `
resource "random_pet" "name" {}
data "external" "stage" { program = ["sh", "scripts/stage.sh"] }
resource "local_file" "note" {
  filename = "out/note.txt"
  content  = "${data.external.stage.result.stage} ${random_pet.name.id}"
}
`

func TestAnAuditOfAPlanAnApplyAndADestroyWorksAtTheFirstTry(t *testing.T) {
	t.Parallel()
	if harness.InOwnNetwork(t) {
		return
	}
	tf, aws := harness.NewTerraform(t), harness.StartAWS(t)
	checkout := func() *harness.Box {
		b := harness.NewAs(t, harness.Unprivileged(), 40)
		aws.Init(b, tf, "api.example.test", harness.AWSResources(2))
		b.UseAWSRole()
		b.Write("others.tf", otherProviders)
		b.Script("scripts/stage.sh", `printf '{"stage": "%s"}' "${DEPLOY_STAGE:-dev}"`)
		b.Setenv("DEPLOY_STAGE=prod", "GITHUB_TOKEN=made-up")
		b.Init(tf, b.Read("main.tf"), harness.AWSProvider(t), harness.Provider(t, "local"),
			harness.Provider(t, "random"), harness.Provider(t, "external"))
		return b
	}
	// lifeCycle returns the plan, and all that went to stderr.
	lifeCycle := func(b *harness.Box, flags ...string) (plan, stderr string) {
		run := func(args ...string) string {
			r := b.Must(b.Shim(flags, append([]string{tf, args[0], "-no-color"}, args[1:]...)...)...)
			stderr += r.Stderr
			return progress.ReplaceAllString(r.Stdout, "")
		}
		_, plan, _ = strings.Cut(run("plan", "-out=plan"), "Terraform will perform")
		require.Contains(t, run("apply", "plan"), harness.AWSRoleAccount)
		require.Regexp(t, `^prod \w+-\w+$`, b.Read("out/note.txt"))
		require.Contains(t, run("destroy", "-auto-approve"), "4 destroyed")
		require.NoFileExists(t, b.Path("out/note.txt"))
		return plan, stderr
	}

	first := checkout()
	_, bare, _ := strings.Cut(first.Must(tf, "plan", "-no-color", "-out=plan").Stdout, "Terraform will perform")
	require.Contains(t, bare, harness.AWSRoleAccount)
	policy := first.Root + "/policy.toml"
	audited, _ := lifeCycle(first, "--audit", policy)
	require.Equal(t, bare, audited)
	first.Write(policy, strings.Replace(first.Read(policy), "# withhold", "withhold", 1))
	_, draft, _ := strings.Cut(first.Read(policy), "\n")
	require.Equal(t, `version = 1
denials = "stop"

[[plugin]]
# May be secret: AWS_*, ~/.aws
match = "hashicorp/aws"
env = ["AWS_*", "TF_AWS_*"]
read = ["~/.aws"]
connect = ["api.example.test:`+aws.Port+`"]

[[plugin]]
# Left out: AWS_*, GITHUB_TOKEN, which it may read. Add each to env or to withhold:
# env = ["AWS_*", "GITHUB_TOKEN"]
withhold = ["AWS_*", "GITHUB_TOKEN"]
match = "hashicorp/external"
env = ["DEPLOY_STAGE"]
read = ["scripts/stage.sh"]
connect = []

[[plugin]]
match = "hashicorp/local"
create = ["out"]
connect = []

[[plugin]]
match = "hashicorp/random"
connect = []
`, draft)

	confined, stderr := lifeCycle(checkout(), "--policy", policy)
	require.Equal(t, bare, confined)
	require.Empty(t, stderr)
}
