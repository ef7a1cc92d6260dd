package e2e

import (
	"net"
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

func TestTheHintForANewProviderOpensNoNetwork(t *testing.T) {
	t.Parallel()
	if harness.InOwnNetwork(t) {
		return
	}
	b := harness.NewAs(t, harness.Unprivileged(), 40)
	mode := withPolicy(b, "match = 'other'\nconnect = []")
	log := b.Write("log", "")
	refused := b.Run(fakeHost(b, mode, "-log", log, harness.Fake(t))...)
	lines := matches(`\[\[plugin\]\]|\w+ = (".*?"|\[\])`, regexp.MustCompile(`to admit it.*`).FindString(refused.Stderr))
	b.Write(mode[1], b.Read(mode[1])+strings.Join(lines, "\n"))
	require.Equal(t, harness.Result{Stdout: "admitted\n"}, scriptUnder(b, "echo admitted", mode...))
	r := scriptUnder(b, "try connect tcp "+harness.ServerIP+":80", mode...)
	require.Contains(t, r.Text(), "denied connecting to")
}

func TestDoctorAndAnAuditNameEachRuleWhoseNetworkIsOpen(t *testing.T) {
	t.Parallel()
	b := harness.New(t, 40)
	policy := withPolicy(b, "match = 'fake'\nconnect = []", "match = ['a', 'b']", "match = 'c'\nconnect = ['*']",
		"match = 'd'\nconfine = false", "match = 'e'\noffline = true", "match = 'f'\nconnect = ['*.example.test']")[1]
	want := []string{
		`policy.toml:5: the rule for "a", "b" leaves the whole network open, as it has no connect`,
		`policy.toml:7: the rule for "c" leaves the whole network open, as it has "*" in connect`,
		`policy.toml:10: the rule for "d" leaves the whole network open, as it has confine = false`,
	}
	const named = `policy.toml.*network open.*`
	require.Equal(t, want, matches(named, b.Must(harness.Shim(t), "doctor", "--policy", policy).Stdout))
	require.Equal(t, want, matches(named, scriptUnder(b, "true", "--audit", policy).Stderr))
	require.Empty(t, scriptUnder(b, "true", "--policy", policy).Stderr, "a run under the policy does not repeat it")
}

func TestAPluginDoesNotLearnTheVariablesThatHintsUse(t *testing.T) {
	t.Parallel()
	b := harness.New(t, 40)
	b.Setenv("HIDDEN_FILE=" + b.Write("made-up-name", ""))
	r := scriptUnder(b, "env", withPolicy(b, "match = '*'\nignore = ['HIDDEN*']")...)
	require.Contains(t, r.Stdout, "PATH=")
	require.NotContains(t, r.Stdout, "made-up-name")
}

func TestADraftOfOneUnitHoldsForAnotherInTerragruntsDownloadDirectory(t *testing.T) {
	b, draft := auditBox(t)
	tf, top := harness.NewTerraform(t), b.Dir
	b.Write("root.hcl", "")
	b.Write("modules/m/main.tf", harness.Require("external")+`variable "unit" {}
data "external" "d" {
  program = ["sh", "-c", "cat ${var.unit}/data/name.json; curl -s --unix-socket ${var.unit}/.s http://a >&2"]
}
output "name" { value = data.external.d.result.name }`)
	harness.Need(t, "curl")
	for _, unit := range []string{"test", "prod"} {
		b.Write("live/"+unit+"/terragrunt.hcl",
			"terraform { source = \"../../modules//m\" }\ninputs = { unit = get_terragrunt_dir() }")
		b.Write("live/"+unit+"/data/name.json", `{"name": "in-`+unit+`"}`)
		serveOnSocket(t, b.Path("live/"+unit+"/.s")) // Terragrunt copies no hidden file
	}
	b.Write(draft, "version = 1\nignore = ['TF_VAR_*']\n")
	b.Setenv("TG_DOWNLOAD_DIR=" + b.Root + "/downloads")
	terragrunt := forTerragrunt(b, tf, "external")

	b.Dir = top + "/live/test"
	b.Must(b.Shim(flags("--audit", draft), terragrunt, "plan")...)
	require.Contains(t, b.Read(draft), `read = ["${terragrunt.dir}/data/name.json"]`)
	require.Contains(t, b.Read(draft), `connect = ["${terragrunt.dir}/.s"]`)

	b.Dir = top
	r := b.Must(b.Shim(flags("--policy", draft), terragrunt, "run", "--all", "--parallelism=1", "plan")...)
	require.Contains(t, r.Text(), "in-prod")
	require.Regexp(t, `ok +hashicorp/external`, b.Must(harness.Shim(t), "doctor", "--policy", draft).Stdout)
}

// serveOnSocket answers HTTP on a socket file that any user may connect to.
func serveOnSocket(t *testing.T, path string) {
	listener, err := net.Listen("unix", path)
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	require.NoError(t, os.Chmod(path, 0o777))
	go func() { _ = http.Serve(listener, http.NotFoundHandler()) }()
}
