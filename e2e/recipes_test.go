package e2e

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"gopkg.in/yaml.v3"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

const recipePolicy = "version = 1\ndenials = \"stop\"\n[[plugin]]\nmatch = \"hashicorp/external\"\n" +
	"ignore = [\"SECRET\"]\n"

// In recipeConfig, a provider adds a line to a temp file during the plan. During the
// apply, a provisioner writes down what the provider saw of a secret, who traces
// the provisioner, and the lines of the file whose path the plan saved.
var recipeConfig = probe("seen", `printf "[$SECRET]"`) +
	probe("file", `echo planned >>"$TMPDIR/file"; printf %s "$TMPDIR/file"`) +
	`resource "terraform_data" "note" {
  provisioner "local-exec" {
    command = "echo '${base64decode(data.external.seen.result.out)}' $(grep TracerPid /proc/self/status) ` +
	`$(cat ${base64decode(data.external.file.result.out)}) >>~/notes"
  }
}`

// goodNote says that the provider was confined, the provisioner was not traced,
// and the temp file was still there and held no other project's line.
const goodNote = "[] TracerPid: 0 planned\n"

// longName makes a path too long for a socket.
var longName = strings.Repeat("x", 100)

// newRunner is a machine with shim, a provider mirror and a secret, on which
// Terraform fails bare.
func newRunner(t *testing.T, programs ...string) *harness.Box {
	t.Parallel()
	b := harness.NewAs(t, harness.Unprivileged(), 150)
	mirror := b.Write(b.Root+"/terraformrc",
		fmt.Sprintf("provider_installation {\n filesystem_mirror { path = %q }\n}\n", harness.Provider(t, "external")))
	path := b.Mkdir(b.Root+"/bin") + ":" + filepath.Dir(harness.Shim(t)) + ":/usr/bin:/bin"
	for _, program := range programs {
		path += ":" + filepath.Dir(program)
	}
	b.Setenv("SECRET=made-up", "TF_CLI_CONFIG_FILE="+mirror, "PATH="+path)
	return b
}

// checkOut returns a job that has recipeConfig in dir, and variables of its own.
func checkOut(runner *harness.Box, dir string, variables ...string) *harness.Box {
	job := *runner
	job.Dir, job.Env = runner.Mkdir(dir), slices.Clone(runner.Env)
	job.Write("main.tf", recipeConfig)
	job.Setenv(variables...)
	return &job
}

func notes(b *harness.Box) string { return b.Read(b.Root + "/home/notes") }

func yamlRecipe[T any](t *testing.T, heading string) (recipe T) {
	require.NoError(t, yaml.Unmarshal([]byte(harness.CodeBlock(t, "docs/ci.md", heading, "yaml")), &recipe))
	return recipe
}

// requireClean checks that a recipe succeeded, and that shim had no complaint.
func requireClean(t testing.TB, r harness.Result) harness.Result {
	t.Helper()
	require.Zero(t, r.Status, r.Text())
	require.NotContains(t, r.Stderr, "shim:")
	return r
}

func requireStoppedForPolicy(t *testing.T, r harness.Result) {
	t.Helper()
	require.NotZero(t, r.Status, "it ran without a policy")
	require.Contains(t, r.Stderr, "SHIM_POLICY")
}

type gitHubWorkflow struct {
	Jobs map[string]struct {
		Steps []struct {
			Uses, Run string
			Env, With map[string]string
		}
	}
}

// runGitHubJob runs the steps until one fails. As on GitHub, a step's env lasts for
// that step, GITHUB_ENV for the job, and a variable that is not set is empty.
func runGitHubJob(job *harness.Box, workflow gitHubWorkflow, policy string) (all harness.Result) {
	exported := job.Write(job.Dir+".temp/github-env", "")
	job.Setenv("RUNNER_TEMP="+job.Dir+".temp", "GITHUB_ENV="+exported)
	for _, step := range workflow.Jobs["terraform"].Steps {
		if strings.HasPrefix(step.Uses, "hashicorp/setup-terraform@") {
			dir := filepath.Dir(harness.NewTerraform(job.T))
			if step.With["terraform_wrapper"] != "false" {
				dir = installSetupTerraform(job, harness.NewTerraform(job.T))
			}
			job.Setenv("PATH=" + dir + ":" + job.Must("sh", "-c", `printf %s "$PATH"`).Stdout)
		}
		argv := []string{"env"}
		for key, value := range step.Env {
			argv = append(argv, key+"="+strings.ReplaceAll(value, "${{ vars.SHIM_POLICY }}", policy))
		}
		r := job.Run(append(argv, "bash", "-e", "-c", step.Run)...)
		all = harness.Result{Stdout: all.Stdout + r.Stdout, Stderr: all.Stderr + r.Stderr, Status: r.Status}
		if r.Status != 0 {
			break
		}
		job.Setenv(strings.Fields(job.Read(exported))...)
	}
	return all
}

func TestTheGitHubActionsRecipe(t *testing.T) {
	b := newRunner(t)
	workflow := yamlRecipe[gitHubWorkflow](t, "## GitHub Actions")
	requireStoppedForPolicy(t, runGitHubJob(checkOut(b, "unset"), workflow, ""))

	const destroy = "shim run -- terraform plan -destroy -detailed-exitcode"
	job := checkOut(b, longName+"/first")
	require.Regexp(t, `hashicorp/external +[1-9]\d* +0 `,
		requireClean(t, runGitHubJob(job, workflow, recipePolicy)).Stderr)
	require.Equal(t, 2, job.Run("sh", "-c", destroy).Status)

	for _, step := range workflow.Jobs["terraform"].Steps {
		delete(step.With, "terraform_wrapper")
	}
	job = checkOut(b, longName+"/second")
	requireClean(t, runGitHubJob(job, workflow, recipePolicy))
	require.Zero(t, job.Run("sh", "-c", destroy).Status, "setup-terraform's wrapper hides the status")
	require.Equal(t, goodNote+goodNote, notes(b))
}

func TestTheGitLabRecipe(t *testing.T) {
	b := newRunner(t, harness.NewTerraform(t))
	recipe := yamlRecipe[map[string]struct {
		Script    []string
		Artifacts struct{ Paths []string }
	}](t, "## GitLab CI")["terraform"]
	// gitlab-runner evaluates all the lines in one shell, and keeps a File
	// variable in a directory beside the checkout.
	run := func(project, branch string, hasPolicy bool) harness.Result {
		job := checkOut(b, project, "CI_PROJECT_DIR="+b.Path(project), "CI_COMMIT_BRANCH="+branch, "CI_DEFAULT_BRANCH=main")
		if hasPolicy {
			job.Setenv("SHIM_POLICY=" + job.Write(job.Dir+".tmp/SHIM_POLICY", recipePolicy))
		}
		return job.Run("bash", "-eo", "pipefail", "-c", `: | eval "$1"`, "bash", strings.Join(recipe.Script, "\n"))
	}
	requireStoppedForPolicy(t, run("protected-variable", "topic", false))

	requireClean(t, run(longName+"/first", "topic", true))
	require.NoFileExists(t, b.Root+"/home/notes", "a branch was applied")
	require.Contains(t, b.Read(longName+"/first/"+recipe.Artifacts.Paths[0]), `"name": "hashicorp/external"`)

	requireClean(t, run(longName+"/second", "main", true))
	require.Equal(t, goodNote, notes(b))
}

type atlantisConfig struct {
	Workflows map[string]map[string]struct{ Steps []yaml.Node }
}

// atlantisTerraform finds version 1.15.5 as Atlantis does, in
// server/core/terraform/tfclient. Here a plain terraform has that version.
const atlantisTerraform = `command -v terraform || command -v terraform1.15.5 || ls ~/.atlantis/bin/terraform1.15.5`

// runAtlantisStage takes a stage's steps as Atlantis's server/core/runtime does, for
// the workspace "staging". What an env step sets lasts for the stage.
func runAtlantisStage(project harness.Box, steps []yaml.Node, commentArgs ...string) (output string) {
	path := strings.TrimSpace(project.Must("sh", "-c", atlantisTerraform).Stdout)
	terraform := func(args ...string) {
		output += requireClean(project.T, project.Run(append([]string{path}, args...)...)).Stdout
	}
	project.Env = slices.Clone(project.Env)
	for _, node := range steps {
		var builtIn string
		_ = node.Decode(&builtIn) // an env step is a mapping
		switch builtIn {
		case "init":
			terraform("init", "-input=false")
		case "plan":
			terraform("workspace", "new", "staging")
			terraform(slices.Concat([]string{"plan", "-input=false", "-refresh", "-out", "staging.tfplan"}, commentArgs,
				[]string{"-var-file", "env/staging.tfvars"})...)
		case "apply":
			terraform("apply", "-input=false", "staging.tfplan")
		case "import":
			terraform(slices.Concat([]string{"import", "-var-file", "env/staging.tfvars"}, commentArgs)...)
		default:
			var step struct {
				Env struct{ Name, Command string }
			}
			require.NoError(project.T, node.Decode(&step))
			require.NotEmpty(project.T, step.Env.Name, "only built-in steps get the tfvars file and the comment's arguments")
			project.Setenv(step.Env.Name + "=" + strings.TrimSuffix(project.Must("sh", "-c", step.Env.Command).Stdout, "\n"))
		}
	}
	return output
}

// startAtlantis runs the recipe's script, and gives b the environment that the server would have.
func startAtlantis(t *testing.T, b *harness.Box) {
	b.Script(b.Root+"/bin/atlantis", `echo "$*" >&2; env -0`)
	start := b.Write(b.Root+"/start", harness.CodeBlock(t, "docs/ci.md", "## Atlantis", "bash"))
	requireStoppedForPolicy(t, b.Run(start))

	b.Setenv("SHIM_POLICY=" + b.Write(b.Root+"/policy.toml", recipePolicy))
	server := b.Must(start)
	require.Contains(t, server.Stderr, "--tf-download=false", "a download could only fail")
	b.Env = strings.Split(strings.TrimSuffix(server.Stdout, "\x00"), "\x00")
}

func TestUnderAtlantisAVersionThatIsAddedLaterFailsUntilARestart(t *testing.T) {
	for name, host := range map[string]func(testing.TB) string{
		"terraform1.15.5": harness.NewTerraform, "tofu1.11.5": harness.OpenTofu,
	} {
		t.Run(name, func(t *testing.T) {
			b := newRunner(t)
			b.Setenv("TF_CLI_ARGS=-no-color") // the operator's own
			restarted := *b
			startAtlantis(t, b)
			late := b.Root + "/home/.atlantis/bin/" + name
			symlink(b, host(t), late)
			project := checkOut(b, "project")
			project.SetTmp(40) // so that nothing else stops it
			project.Write("required.tf", harness.Require("external"))
			project.Must("env", "TF_CLI_ARGS=", late, "init")
			for _, command := range []string{"init", "plan", "apply -auto-approve", "import a.b c", "state rm a.b", "show"} {
				r := project.Run(append([]string{late}, strings.Fields(command)...)...)
				require.NotZero(t, r.Status, command)
				require.Regexp(t, "not defined: -needs-shim|^Usage: tofu", r.Text(), command)
			}

			startAtlantis(t, &restarted)
			restarted.Dir = project.Dir
			r := requireClean(t, restarted.Run("sh", "-c", name+" apply -auto-approve"))
			require.NotContains(t, r.Stdout, "\x1b", "the operator's -no-color still holds")
			require.Equal(t, goodNote, notes(b))
		})
	}
}

func TestTheAtlantisRecipe(t *testing.T) {
	for _, installed := range []string{"bin/terraform", "bin/terraform1.15.5", "home/.atlantis/bin/terraform1.15.5"} {
		t.Run(installed, func(t *testing.T) {
			b := newRunner(t)
			symlink(b, harness.NewTerraform(t), b.Root+"/"+installed)
			startAtlantis(t, b)

			workflow := yamlRecipe[atlantisConfig](t, "## Atlantis").Workflows["default"]
			var projects []*harness.Box
			for _, dir := range []string{"network", "database"} {
				project := checkOut(b, dir, "BASE_REPO_OWNER=acme", "BASE_REPO_NAME="+longName, "REPO_REL_DIR="+dir,
					"PROJECT_NAME=", "WORKSPACE=staging")
				project.Write("more.tf",
					"variable \"file\" {}\nvariable \"comment\" {}\noutput \"both\" { value = \"${var.file}+${var.comment}\" }\n")
				project.Write("env/staging.tfvars", `file = "tfvars"`)
				require.Contains(t, runAtlantisStage(*project, workflow["plan"].Steps, "-var", "comment=args"), "tfvars+args")
				projects = append(projects, project)
			}
			for _, project := range projects {
				runAtlantisStage(*project, workflow["apply"].Steps)
			}
			require.Equal(t, goodNote+goodNote, notes(b))

			projects[0].Write("import.tf", `resource "terraform_data" "old" {}`)
			require.Contains(t, runAtlantisStage(*projects[0], workflow["import"].Steps, "-var", "comment=args",
				"terraform_data.old", "id"), "Import successful")
			b.RequireCleanTmp()
		})
	}
}

func TestTheTerragruntRecipe(t *testing.T) {
	b := newRunner(t, harness.NewTerraform(t), harness.Terragrunt(t))
	run := func(tree string, units ...string) harness.Result {
		job := checkOut(b, tree+"/modules/note")
		job.Dir = b.Path(tree)
		for _, unit := range units {
			job.Write("live/"+unit+"/terragrunt.hcl", `terraform { source = "../../modules/note" }`)
		}
		return job.Run("sh", "-c", harness.CodeBlock(t, "docs/ci.md", "## A Terragrunt monorepo", "sh"))
	}
	requireStoppedForPolicy(t, run("unset", "staging"))
	b.Setenv("SHIM_POLICY=")
	requireStoppedForPolicy(t, run("empty", "staging"))

	b.Setenv("SHIM_POLICY=" + b.Write(b.Root+"/policy.toml", recipePolicy))
	log := requireClean(t, run(longName+"/first", "staging", "production")).Stderr
	require.Regexp(t, `^(\[\] TracerPid: 0( planned)+\n){2}$`, notes(b))
	require.Len(t, matches(`hashicorp/external +[1-9]\d* +0 `, log), 1)
	require.Contains(t, harness.Tree(b.Root+"/home/.cache/terraform-plugins"), "registry.terraform.io/hashicorp/external")

	b.Write(b.Root+"/home/notes", "")
	requireClean(t, run(longName+"/second", "staging"))
	require.Equal(t, "[] TracerPid: 0 planned planned\n", notes(b), "the apply plans again, and no other tree adds a line")
}

// This is why each recipe sets TMPDIR.
func TestProjectsWithOneTMPDIRShareAProvidersFiles(t *testing.T) {
	b := newRunner(t, harness.NewTerraform(t))
	b.Setenv("SHIM_POLICY=" + b.Write(b.Root+"/policy.toml", recipePolicy))
	for _, project := range []string{"first", "second"} {
		checkOut(b, project).Must("sh", "-ec", "terraform init; shim run -- terraform apply -auto-approve")
	}
	require.Equal(t, goodNote+"[] TracerPid: 0 planned planned\n", notes(b))
}
