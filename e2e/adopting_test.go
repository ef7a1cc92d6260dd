package e2e

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

// adoptingSteps puts the programs that docs/adopting.md uses on PATH. The result runs one of that page's blocks.
func adoptingSteps(b *harness.Box, hosts ...string) func(heading string) harness.Result {
	for _, program := range append(hosts, harness.Shim(b.T), harness.Need(b.T, "jq")) {
		symlink(b, program, b.Root+"/bin/"+filepath.Base(program))
	}
	b.Setenv("PATH=" + b.Root + "/bin:/usr/bin:/bin")
	return func(heading string) harness.Result {
		return b.Run("sh", "-ec", harness.CodeBlock(b.T, "docs/adopting.md", heading, "sh"))
	}
}

// readsName is a configuration whose plan changes in silence if data/name can't be read.
const readsName = `data "external" "d" {
  program = ["sh", "-c", "printf '{\"name\": \"%s\"}' $(cat data/name)"]
}
output "name" { value = data.external.d.result.name }`

const externalRule = "version = 1\n[[plugin]]\nmatch = 'hashicorp/external'\nconnect = []\n"

func TestThePageOnAdoptingAPolicyWorksWhereCIExportsThePolicy(t *testing.T) {
	b, policy := auditBox(t)
	tf := harness.NewTerraform(t)
	step := adoptingSteps(b, tf)
	b.Write("data/name", "prod")
	b.InitWith(tf, readsName, "external")
	b.Setenv("SHIM_POLICY=" + b.Write(policy, externalRule))

	tried := step("## 3. Try it without enforcing")
	require.Zero(t, tried.Status, tried.Text())
	require.Contains(t, tried.Stdout, `"prod"`)
	require.Contains(t, tried.Stderr, `read = ["data/name"]`)

	const check = "## 6. Check each pull request"
	lacking := step(check)
	require.NotZero(t, lacking.Status)
	require.Contains(t, lacking.Stdout, "\n+read = [\"data/name\"]\n")
	require.NotContains(t, lacking.Stdout, `"prod"`, "the check keeps the policy")
	require.Equal(t, externalRule, b.Read(policy))

	b.Write(policy, externalRule+"read = ['data']\n")
	complete := step(check)
	require.Zero(t, complete.Status, complete.Text())

	b.Write(policy, "version = 1\n")
	require.NotZero(t, step(check).Status, "a provider has no rule")
}

func TestThePageOnAdoptingAPolicyComparesTerragruntsPlans(t *testing.T) {
	b, policy := auditBox(t)
	step := adoptingSteps(b, forTerragrunt(b, harness.NewTerraform(t), "external"))
	b.Write("live/a/terragrunt.hcl", "")
	b.Write("live/a/main.tf", harness.Require("external")+readsName)
	b.Write("live/a/data/name", "prod")
	b.Setenv("SHIM_POLICY=" + b.Write(policy, externalRule+"read = ['data']\n"))
	const compare = "## With Terragrunt"
	equal := step(compare)
	require.Contains(t, equal.Stdout, "The plans are equal.", equal.Stderr)

	b.Write(policy, strings.Replace(b.Read(policy), "read = ['data']", "ignore = ['data/name']", 1))
	differs := step(compare)
	require.NotZero(t, differs.Status)
	require.Regexp(t, `(?m)^< +"value": "prod"`, differs.Stdout)
}
