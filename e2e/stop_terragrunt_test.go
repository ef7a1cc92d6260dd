package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

// terragruntTree runs a test with Terragrunt starting Terraform itself, and through a link to shim.
func terragruntTree(t *testing.T, test func(t *testing.T, b *harness.Box, run func(args ...string) harness.Result)) {
	t.Parallel()
	for _, name := range []string{"directly", "through a link"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b, tf := harness.NewAs(t, harness.Unprivileged(), 40), harness.NewTerraform(t)
			b.Setenv("PATH="+tf[:len(tf)-len("/terraform")]+":/usr/bin:/bin", "TG_NO_COLOR=1", "TG_NON_INTERACTIVE=1",
				"TF_CLI_ARGS_init=-plugin-dir="+harness.Provider(t, "local"))
			if name == "through a link" {
				tf = b.Mkdir(b.Root+"/links") + "/terraform"
				require.NoError(t, os.Symlink(harness.Shim(t), tf))
			}
			b.Setenv("TG_TF_PATH=" + tf)
			b.Write("secret", "made-up")
			test(t, b, func(args ...string) harness.Result {
				settings := append(withPolicy(b, `match = "*"`), "--report-file", b.Root+"/report.json")
				return b.Run(b.Shim(settings, append([]string{harness.Terragrunt(t), "run", "--all"}, args...)...)...)
			})
		})
	}
}

func writeUnit(b *harness.Box, name, terragrunt, config string) {
	b.Write(name+"/terragrunt.hcl", terragrunt)
	b.Write(name+"/main.tf", harness.Require("local")+config)
}

// commandIn is a resource that runs a command in the box's directory.
func commandIn(b *harness.Box, command string) string {
	return fmt.Sprintf(`resource "terraform_data" "step" {
  triggers_replace = timestamp()
  provisioner "local-exec" { command = %q }
}
`, "cd "+b.Dir+"; "+command)
}

func secretData(b *harness.Box, arguments string) string {
	return fmt.Sprintf("data \"local_file\" \"d\" {\n  filename = %q\n  %s\n}\n", b.Path("secret"), arguments)
}

func TestAfterAStopTerragruntChangesNothingMore(t *testing.T) {
	terragruntTree(t, func(t *testing.T, b *harness.Box, run func(args ...string) harness.Result) {
		writeUnit(b, "denied", `errors {
  retry "all" {
    retryable_errors   = [".*"]
    max_attempts       = 2
    sleep_interval_sec = 1
  }
}
terraform {
  error_hook "tell" {
    commands  = ["apply"]
    execute   = ["touch", "`+b.Path("stopped")+`"]
    on_errors = [".*"]
  }
}`, commandIn(b, "echo tried >>tries; until [ -e begun ]; do sleep 0.1; done")+
			secretData(b, "depends_on = [terraform_data.step]"))
		writeUnit(b, "running", "", commandIn(b, "touch begun; until [ -e stopped ]; do sleep 0.1; done; touch finished"))
		writeUnit(b, "later", `dependencies { paths = ["../running"] }`, commandIn(b, "touch applied"))

		r := run("--parallelism=4", "apply")
		require.NotZero(t, r.Status, r.Text())
		require.Contains(t, r.Stderr, "hashicorp/local in the unit "+b.Path("denied")+" was stopped")
		require.Contains(t, r.Stderr, "nothing more is changed in the unit "+b.Path("later"))
		require.Equal(t, "tried\n", b.Read("tries"))
		require.FileExists(t, b.Path("finished"))
		require.NoFileExists(t, b.Path("applied"))
	})
}

func TestAfterAStopTerragruntPlansTheOtherUnitsAndFails(t *testing.T) {
	terragruntTree(t, func(t *testing.T, b *harness.Box, run func(args ...string) harness.Result) {
		const ignoreAll = "errors {\n  ignore \"all\" { ignorable_errors = [\".*\"] }\n}\n"
		writeUnit(b, "a", ignoreAll, secretData(b, ""))
		writeUnit(b, "b", ignoreAll, secretData(b, ""))

		r := run("--parallelism=1", "plan")
		require.Equal(t, 1, r.Status, r.Text())
		for _, unit := range []string{b.Path("a"), b.Path("b")} {
			require.Contains(t, r.Stderr, "hashicorp/local in the unit "+unit+" was stopped")
			require.Contains(t, r.Stderr, "the policy denied hashicorp/local in the unit "+unit+":")
			require.Contains(t, b.Read(b.Root+"/report.json"), `"unit": "`+unit+`"`)
		}
	})
}

func TestATerragruntThatAStopCouldNotReachMayOnlyPlan(t *testing.T) {
	t.Parallel()
	b := harness.NewAs(t, harness.Unprivileged(), 40)
	b.Setenv("PATH="+filepath.Dir(harness.NewTerraform(t))+":/usr/bin:/bin", "TG_NO_COLOR=1",
		"TG_TF_PATH="+linkDir(b, b.Root+"/links", harness.Shim(t))+"/terraform",
		"SHIM_POLICY="+withPolicy(b, `match = "*"`)[1], "TF_CLI_ARGS_init=-plugin-dir="+harness.Provider(t, "local"))
	writeUnit(b, ".", "", commandIn(b, "touch applied")+`data "local_file" "d" {
  count    = 0
  filename = "secret"
}`)
	b.Must(harness.Terragrunt(t), "plan")
	r := b.Run(harness.Terragrunt(t), "apply", "-auto-approve")
	require.NotZero(t, r.Status, r.Text())
	require.Contains(t, r.Text(), "put shim run before terragrunt")
	require.NoFileExists(t, b.Path("applied"))
}
