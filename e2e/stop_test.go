package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

// stop_state_test.go checks the state after a stop, and e2e/cloud does so with the providers of AWS and Helm.

// eachCheckingHost runs a parallel subtest on the hosts that have check blocks.
func eachCheckingHost(t *testing.T, test func(t *testing.T, b *harness.Box, tf string)) {
	t.Parallel()
	for name, host := range map[string]func(testing.TB) string{
		"Terraform": harness.NewTerraform, "OpenTofu": harness.OpenTofu,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b := harness.NewAs(t, harness.Unprivileged(), 40)
			b.Write("secret", "made-up")
			test(t, b, host(t))
		})
	}
}

// deniedCheck is a check block that is denied a file. Its data source has these further arguments.
func deniedCheck(arguments string) string {
	return fmt.Sprintf(`resource "terraform_data" "new" {}
check "c" {
  data "local_file" "d" {
    filename = "secret"
    %s
  }
  assert {
    condition     = data.local_file.d.content != ""
    error_message = "empty"
  }
}`, arguments)
}

func TestADenialInACheckBlockFailsTheRun(t *testing.T) {
	eachCheckingHost(t, func(t *testing.T, b *harness.Box, tf string) {
		fails := func(says string, args ...string) {
			r := b.Run(b.Shim(withPolicy(b, `match = "*"`), append([]string{tf}, args...)...)...)
			require.Equal(t, 1, r.Status, r.Text())
			require.Contains(t, r.Stderr, "hashicorp/local was stopped, as its policy denied reading "+b.Path("secret")+says)
			require.NoFileExists(t, b.Path(".terraform.tfstate.lock.info"))
		}
		b.InitWith(tf, deniedCheck(""), "local")
		fails("; the plan was cancelled", "plan", "-detailed-exitcode", "-out=saved")
		require.NoFileExists(t, b.Path("saved"))
		fails("; the run was interrupted", apply...)
		require.NotContains(t, b.Run("cat", "terraform.tfstate").Stdout, "terraform_data")

		// This check is the last thing that the apply does, so the host itself has nothing to fail for.
		b.InitWith(tf, deniedCheck("depends_on = [terraform_data.new]"), "local")
		fails("; the run was interrupted", apply...)
		require.Regexp(t, `"name": ?"new"`, b.Read("terraform.tfstate"))
	})
}

func TestAScriptThatIsDeniedInMidApplyNeverGoesOnWithADefault(t *testing.T) {
	eachCheckingHost(t, func(t *testing.T, b *harness.Box, tf string) {
		b.Mkdir("out")
		// The local provider starts with a variable undecided, but its program may not.
		for _, data := range []string{
			`data "external" "e" {
  program = ["sh", "-c", "(cat secret || true) >&2; touch out/acted; echo {}"]`,
			`data "local_command" "e" {
  command   = "touch"
  arguments = ["out/acted"]`,
		} {
			provider := "external"
			if strings.Contains(data, "local_command") {
				provider = "local"
				b.Must("rm", "terraform.tfstate", ".terraform.lock.hcl")
				b.Setenv("STAGE=live")
			}
			b.InitWith(tf, `resource "terraform_data" "first" { triggers_replace = timestamp() }
`+data+"\n  depends_on = [terraform_data.first]\n}", provider)
			r := b.Run(applying(b, withPolicy(b, "match = \"*\"\nwrite = [\"out\"]"), tf)...)
			require.Equal(t, 1, r.Status, r.Text())
			require.Contains(t, r.Stderr, "the run was interrupted")
			require.Regexp(t, `"name": ?"first"`, b.Read("terraform.tfstate"))
			b.RequireNoSurvivors()
			require.NoFileExists(t, b.Path("out/acted"), data)
		}
	})
}

// Providers ignore a removal that fails, so the host would forget the file.
func TestAFileThatAnApplyCouldNotRemoveStaysInTheState(t *testing.T) {
	t.Parallel()
	b, tf := harness.NewAs(t, harness.Unprivileged(), 40), harness.NewTerraform(t)
	b.InitWith(tf, harness.LocalFile, "local")
	b.Must(append([]string{tf}, apply...)...)
	b.Write("main.tf", harness.Require("local"))
	r := b.Run(applying(b, withPolicy(b, "match = \"*\"\nread = [\"hello.txt\"]"), tf)...)
	require.Equal(t, 1, r.Status, r.Text())
	require.FileExists(t, b.Path("hello.txt"))
	require.Contains(t, b.Read("terraform.tfstate"), "hello.txt")
}

// midApply is a resource that runs a command and then waits for an interrupt, and one that must never start.
func midApply(command string) string {
	return fmt.Sprintf(`
resource "terraform_data" "first" {
  provisioner "local-exec" { command = %q }
}
resource "terraform_data" "later" { depends_on = [terraform_data.first] }`, command+"; exec sleep 20")
}

// The provider of the plan phase has ended by then, as may one that has left an SSH tunnel.
func TestADenialOfAProvidersDaemonStopsTheApply(t *testing.T) {
	t.Parallel()
	b, tf := harness.NewAs(t, harness.Unprivileged(), 40), harness.NewTerraform(t)
	b.Write("secret", "made-up")
	b.Must("mkfifo", b.Mkdir("out")+"/go")
	b.InitWith(tf, probe("daemon", `setsid sh -c 'read _ <out/go; cat secret' </dev/null >/dev/null 2>&1 & echo left`)+
		midApply("echo >out/go"), "external")
	r := b.Run(applying(b, withPolicy(b, "match = \"*\"\nwrite = [\"out\"]"), tf)...)
	require.Equal(t, 1, r.Status, r.Text())
	require.Contains(t, r.Stderr, "denied reading "+b.Path("secret")+"; the run was interrupted")
	require.NotContains(t, b.Read("terraform.tfstate"), `"later"`)
}

func TestAnInterruptOfAWrapperAloneDoesNotPreventTheStop(t *testing.T) {
	t.Parallel()
	b, tf := harness.NewAs(t, harness.Unprivileged(), 40), harness.NewTerraform(t)
	b.Must("mkfifo", b.Mkdir("pipes")+"/source")
	b.InitWith(tf, `resource "local_file" "denied" {
  source   = "pipes/source"
  filename = "denied"
}`+midApply(`exec 3>pipes/source
for pid in $(cat /proc/$PPID/task/*/children); do
  if grep -qx shim /proc/$pid/comm; then kill -INT $pid; touch sent; fi
done
sleep 1; exec 3>&-`), "local")
	r := b.Run(applying(b, withPolicy(b, "match = \"*\"\nread = [\"pipes\"]"), tf)...)
	require.Equal(t, 1, r.Status, r.Text())
	require.FileExists(t, b.Path("sent"))
	require.Contains(t, r.Stdout, "Interrupt received")
	require.NotContains(t, b.Read("terraform.tfstate"), `"later"`)
}

func TestAStopUnderPackerIsOneCtrlC(t *testing.T) {
	t.Parallel()
	b, packer := harness.NewAs(t, harness.Unprivileged(), 40), harness.Tool(t, "packer=1.15.1")+"/bin/packer"
	b.Write("secret", "made-up")
	b.Mkdir("out")
	b.Write("build.pkr.hcl", `source "null" "n" { communicator = "none" }
build {
  sources = ["source.null.n"]
  provisioner "shell-local" { inline = ["cat secret || true", "touch out/acted"] }
  provisioner "shell-local" { inline = ["touch out/later"] }
}`)
	r := b.Run(b.Shim(withPolicy(b, "match = \"*\"\nwrite = [\"out\"]\nenv = [\"*\"]"), packer, "build", ".")...)
	require.Equal(t, 1, r.Status, r.Text())
	require.Contains(t, r.Stderr, "denied reading "+b.Path("secret")+"; the run was interrupted as by one Ctrl-C\n",
		"whether Packer cleans up depends on -on-error")
	require.Contains(t, r.Text(), "Cleanly cancelled builds after being interrupted")
	b.RequireNoSurvivors()
	require.Empty(t, harness.Tree(b.Path("out")))
}

func TestUnderListADenialIsShownWhileThePluginStillRuns(t *testing.T) {
	t.Parallel()
	b := harness.New(t, 40)
	b.Write("secret", "made-up")
	b.Must("mkfifo", "pipe")
	policy := watchingPolicy(b, "policy.toml", "list", "match = \"*\"\nread = [\"pipe\"]")
	host := b.Start(fakeHost(b, flags("--policy", policy), harness.Fake(t), "script", "cat secret secret pipe")...)
	line := "shim: fake was denied reading " + b.Path("secret") + `; to allow it, add read = ["secret"]`
	harness.Eventually(t, "no word", func() bool { return strings.Contains(host.Errors.String(), line) })
	b.Must("sh", "-c", ": >pipe")
	require.Zero(t, host.Status())
	require.Equal(t, 1, strings.Count(host.Errors.String(), line))
}

func TestAWrapperIsNeverSkipped(t *testing.T) {
	t.Parallel()
	b, tf := harness.New(t, 40), harness.NewTerraform(t)
	b.InitWith(tf, harness.LocalFile, "local")
	b.Setenv("TF_PLUGIN_WRAPPER=" + b.Script("wrapper", `touch wrapped; exec "$@"`))
	b.Must("mkfifo", "go", "done")
	b.Must(b.Shim(flags("--follow"), "sh", "-c", `(read _ <go; "$0" plan; echo $? >done) >/dev/null 2>&1 &`, tf)...)
	require.Equal(t, "0\n", b.Must("sh", "-c", "echo >go; cat done").Stdout)
	require.FileExists(t, b.Path("wrapped"), "a host that was left in the background")

	r := b.Run(b.Shim(flags("--no-wrap"), "touch", "ran")...)
	require.Equal(t, 125, r.Status)
	require.Contains(t, r.Stderr, "TF_PLUGIN_WRAPPER would not be used")
	require.NoFileExists(t, b.Path("ran"))
}

func TestAnEmptyPolicyVariableIsRefused(t *testing.T) {
	t.Parallel()
	b := harness.New(t, 40)
	b.Setenv("SHIM_POLICY=")
	for _, command := range []string{"run", "wrap"} {
		r := b.Run(harness.Shim(t), command, "touch", "ran")
		require.Equal(t, 125, r.Status)
		require.Contains(t, r.Stderr, "SHIM_POLICY: it is empty")
		require.NoFileExists(t, b.Path("ran"))
	}
}
