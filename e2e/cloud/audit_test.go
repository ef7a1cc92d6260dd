package cloud

import (
	"io"
	"net"
	"net/http"
	"os"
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

func TestADraftListsTheDestinationsThatWereUsed(t *testing.T) {
	t.Parallel()
	if harness.InOwnNetwork(t) {
		return
	}
	b, curl := harness.NewAs(t, harness.Unprivileged(), 40), harness.Need(t, "curl")
	for network, address := range map[string]string{"tcp": ":8001", "unix": b.Mkdir("run") + "/socket"} {
		listener, err := net.Listen(network, address)
		require.NoError(t, err)
		t.Cleanup(func() { _ = listener.Close() })
		answer := func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "answer") }
		go func() { _ = http.Serve(listener, http.HandlerFunc(answer)) }()
	}
	require.NoError(t, os.Chmod(b.Path("run/socket"), 0o777))
	draft := b.Root + "/policy.toml"
	run := func(flag, args string) (r harness.Result, answers int) {
		log := b.Write(b.Root+"/plugin.log", "")
		r = b.Run(b.Shim([]string{"--host", "fake", flag, draft},
			harness.Fake(t), "host", "-log", log, harness.Fake(t), "script", curl+" -sS "+args)...)
		return r, strings.Count(b.Read(log), "answer")
	}
	for args, entries := range map[string]string{
		"api.example.test:8001":                 `"api.example.test:8001"`,
		"loopback.example.test:8001":            `"127.0.0.1:8001"`,
		"--noproxy '*' 192.0.2.2:8001":          `"192.0.2.2:8001"`,
		"--unix-socket run/socket http://mock/": `"$PWD/run/socket"`,
	} {
		b.Write(draft, "")
		for _, flag := range []string{"--audit", "--policy"} {
			r, answers := run(flag, args)
			require.Zero(t, r.Status, r.Text())
			require.Equal(t, 1, answers, "%s %s", flag, args)
			require.Contains(t, b.Read(draft), "\nconnect = ["+entries+"]\n")
		}
		r, answers := run("--policy", "v6.example.test:8001") // the other names share the listed one's address
		require.Zero(t, answers)
		require.Contains(t, r.Stderr, "denied connecting to v6.example.test:8001")
	}
}

func TestADraftPinsNoPortOfAHelperThatCallsItself(t *testing.T) {
	t.Parallel()
	if harness.InOwnNetwork(t) {
		return
	}
	b, fake := harness.NewAs(t, harness.Unprivileged(), 40), harness.Fake(t)
	draft := b.Root + "/policy.toml"
	for _, flag := range []string{"--audit", "--policy"} {
		log := b.Write(b.Root+"/plugin.log", "")
		b.Must(b.Shim([]string{"--host", "fake", flag, draft},
			fake, "host", "-log", log, fake, "script", "try dial-self tcp 127.0.0.1:0")...)
		require.Contains(t, b.Read(log), "<nil>", flag)
		require.Contains(t, b.Read(draft), "\nconnect = []\n")
	}
}
