package e2e

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"gopkg.in/yaml.v3"

	"github.com/plugin-shim/plugin-shim/internal/harness"
)

const recipePolicy = "version = 1\n[[plugin]]\nmatch = \"hashicorp/external\"\n"

// recipeConfig has a provisioner write down what a provider saw of a secret, and
// who traces the provisioner.
var recipeConfig = probe("seen", `printf "[$SECRET]"`) + `resource "terraform_data" "note" {
  provisioner "local-exec" { command = "echo '${base64decode(data.external.seen.result.out)}' $(grep TracerPid /proc/self/status) >>~/notes" }
}`

const confinedAndUntraced = "[] TracerPid: 0\n"

// newRunner is a machine with shim, a provider mirror and a secret, on which
// Terraform fails bare.
func newRunner(t *testing.T, path func(b *harness.Box) string) *harness.Box {
	t.Parallel()
	b := harness.NewAs(t, harness.Unprivileged(), 150)
	mirror := b.Write(b.Root+"/terraformrc", fmt.Sprintf("provider_installation {\n filesystem_mirror { path = %q }\n}\n", harness.Provider(t, "external")))
	b.Setenv("SECRET=made-up", "TF_CLI_CONFIG_FILE="+mirror, "PATH="+filepath.Dir(harness.Shim(t))+":/usr/bin:/bin:"+path(b))
	return b
}

func terraformDir(b *harness.Box) string { return filepath.Dir(harness.NewTerraform(b.T)) }

func yamlRecipe(t *testing.T, heading string) []byte {
	return []byte(harness.CodeBlock(t, "docs/ci.md", heading, "yaml"))
}

// runStep runs a recipe's shell text, in which shim must have no complaint.
func runStep(b *harness.Box, shell, text string) string {
	b.T.Helper()
	r := b.Must(shell, "-e", "-c", text)
	require.NotContains(b.T, r.Stderr, "shim:")
	return r.Stderr
}

func TestTheGitHubActionsRecipe(t *testing.T) {
	b := newRunner(t, func(b *harness.Box) string { return installSetupTerraform(b, harness.NewTerraform(t)) })
	b.Write("main.tf", recipeConfig)
	var workflow struct {
		Jobs map[string]struct {
			Steps []struct {
				Run string
				Env map[string]string
			}
		}
	}
	require.NoError(t, yaml.Unmarshal(yamlRecipe(t, "## GitHub Actions"), &workflow))
	variables := b.Write(b.Root+"/github-env", "")
	b.Setenv("RUNNER_TEMP="+b.Mkdir(b.Root+"/runner-temp"), "GITHUB_ENV="+variables)
	var log string
	for _, step := range workflow.Jobs["terraform"].Steps {
		for key, value := range step.Env {
			b.Setenv(key + "=" + strings.ReplaceAll(value, "${{ vars.SHIM_POLICY }}", recipePolicy))
		}
		log += runStep(b, "bash", step.Run)
		b.Setenv(strings.Fields(b.Read(variables))...)
	}
	require.Equal(t, confinedAndUntraced, b.Read("../home/notes"))
	require.Regexp(t, `hashicorp/external +[1-9]\d* +0 `, log)
}

func TestTheGitLabRecipe(t *testing.T) {
	b := newRunner(t, terraformDir)
	b.Write("main.tf", recipeConfig)
	var jobs map[string]struct {
		Script    []string
		Artifacts struct{ Paths []string }
	}
	require.NoError(t, yaml.Unmarshal(yamlRecipe(t, "## GitLab CI"), &jobs))
	b.Setenv("SHIM_POLICY=" + b.Write(b.Dir+".tmp/SHIM_POLICY", recipePolicy))
	links := filepath.Dir(symlink(b, harness.Shim(t), b.Root+"/links/terraform")) // as the packages install them
	runStep(b, "bash", strings.ReplaceAll(strings.Join(jobs["terraform"].Script, "\n"), "/usr/lib/plugin-shim/bin", links))
	require.Equal(t, confinedAndUntraced, b.Read("../home/notes"))
	require.Contains(t, b.Read(jobs["terraform"].Artifacts.Paths[0]), `"name": "hashicorp/external"`)
}

func TestTheAtlantisRecipe(t *testing.T) {
	b := newRunner(t, func(b *harness.Box) string {
		dir := b.Mkdir(b.Root + "/home/.atlantis/bin")
		b.Must("cp", harness.NewTerraform(t), dir+"/terraform1.15.5")
		return dir
	})
	b.Write("main.tf", recipeConfig)
	var server struct {
		Workflows map[string]map[string]struct{ Steps []yaml.Node }
	}
	require.NoError(t, yaml.Unmarshal(yamlRecipe(t, "## Atlantis"), &server))
	b.Setenv("SHIM_POLICY="+b.Write(b.Root+"/policy.toml", recipePolicy), "ATLANTIS_TERRAFORM_VERSION=1.15.5", "WORKSPACE=staging", "PLANFILE="+b.Path("staging.tfplan"))
	for _, stage := range []string{"plan", "apply"} {
		for _, node := range server.Workflows["default"][stage].Steps {
			step := struct{ Run string }{"terraform1.15.5 init -input=false"}
			if node.Value != "init" {
				require.NoError(t, node.Decode(&step))
			}
			runStep(b, "sh", step.Run)
		}
	}
	require.Equal(t, confinedAndUntraced, b.Read("../home/notes"))
	require.FileExists(t, b.Path("terraform.tfstate.d/staging/terraform.tfstate"))
}

func TestTheTerragruntRecipe(t *testing.T) {
	b := newRunner(t, func(b *harness.Box) string { return terraformDir(b) + ":" + filepath.Dir(harness.Terragrunt(t)) })
	b.Write("modules/note/main.tf", recipeConfig)
	for _, unit := range []string{"staging", "production"} {
		b.Write("live/"+unit+"/terragrunt.hcl", `terraform { source = "../../modules/note" }`)
	}
	b.Setenv("SHIM_POLICY=" + b.Write(b.Root+"/policy.toml", recipePolicy))
	log := runStep(b, "sh", harness.CodeBlock(t, "docs/ci.md", "## A Terragrunt monorepo", "sh"))
	require.Equal(t, confinedAndUntraced+confinedAndUntraced, b.Read("../home/notes"))
	require.Len(t, matches(`hashicorp/external +[1-9]\d* +0 `, log), 1)
	require.Contains(t, harness.Tree(b.Root+"/home/.cache/terraform-plugins"), "registry.terraform.io/hashicorp/external")
}
