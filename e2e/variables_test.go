package e2e

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

// No script here names its variable in a way that a search could rely on.
func TestNoVariableChangesAPlanInSilenceUnderADraft(t *testing.T) {
	t.Parallel()
	b, tf := harness.NewAs(t, harness.Unprivileged(), 40), harness.NewTerraform(t)
	for _, program := range []string{"/usr/bin/python3", "jq", "node", "git", "gcc"} {
		harness.Need(t, program)
	}
	b.Write("s/tier.py", "import os\nprint(os.environ.get('DEPLOY' + '_TIER', 'default'))")
	b.Write("s/sourced", `echo "${DEPLOY_TIER:-default}"`)
	b.Write("s/tier.js", "const {DEPLOY_TIER} = process.env; console.log(DEPLOY_TIER || 'default')")
	b.Write("s/version.py", "print('default')")
	b.Write("py/version.py", "print('newer')")
	b.Write("xdg/git/config", "[user]\nname = work")
	b.Write("s/main.c", "#include <stdio.h>\nconst char *v(void);\nint main() { puts(v()); }")
	b.Must("sh", "-ec", `/usr/bin/python3 -m compileall -q s; mkdir lib
		for d in s lib; do echo "const char *v(void) { return \"$d\"; }" | gcc -shared -fPIC -xc -o $d/libv.so -; done
		gcc -o s/main s/main.c -Ls -lv -Wl,--enable-new-dtags,-rpath,"$PWD/s"`)
	b.InitWith(tf, probe("seen", `echo "owner-$(printenv USER)"; /usr/bin/python3 -c 'import sys
sys.path.append("s"); import tier, version'; jq -rn 'env | .["DEPLOY" + "_TIER"]'; printenv DEPLOY_TIER; . s/sourced
		node s/tier.js; s/main; git config user.name; git config remote.origin.url`), "external")
	const want = "owner-ann\nlive\nnewer\nlive\nlive\nlive\nlive\nlib\nwork\nother.test"
	early, draft := b.Root+"/early.toml", b.Root+"/draft.toml"
	b.Must(applying(b, flags("--audit", early), tf)...)
	require.NotEqual(t, want, probed(b, "seen"))

	b.Setenv("USER=ann", "DEPLOY_TIER=live", "LD_LIBRARY_PATH="+b.Path("lib"), "PYTHONPATH="+b.Path("py"),
		"XDG_CONFIG_HOME="+b.Path("xdg"), "PIP_INDEX_URL=https://made-up@pip.example.test",
		"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=remote.origin.url", "GIT_CONFIG_VALUE_0=other.test")
	r := b.Run(applying(b, flags("--policy", early), tf)...)
	require.Equal(t, 1, r.Status, "a draft from before they were set")
	require.Contains(t, r.Stderr, `env = ["DEPLOY_TIER", "GIT_CONFIG_*", "PIP_INDEX_URL", "PYTHONPATH"]`)

	b.Must(append([]string{tf}, apply...)...)
	require.Equal(t, want, probed(b, "seen"), "bare")
	b.Must(applying(b, flags("--audit", draft), tf)...)
	require.Equal(t, want, probed(b, "seen"), "audited")
	require.Regexp(t, `\nenv = \["DEPLOY_TIER", .*"PYTHONPATH"\]`, b.Read(draft))
	r = b.Run(applying(b, flags("--policy", draft), tf)...)
	require.Equal(t, 1, r.Status, "a choice is still open")
	require.Contains(t, r.Stderr, `env = ["GIT_CONFIG_*", "PIP_INDEX_URL"]`)

	b.Write(draft, strings.Replace(b.Read(draft), "\nenv = [", "\nenv = [\"GIT_CONFIG_*\", \"PIP_INDEX_URL\", ", 1))
	require.Empty(t, b.Must(applying(b, flags("--policy", draft), tf)...).Stderr)
	require.Equal(t, want, probed(b, "seen"), "under the draft")
}

func TestOneRefusalListsEveryUndecidedNameWithLinesToPaste(t *testing.T) {
	t.Parallel()
	b, tf := harness.NewAs(t, harness.Unprivileged(), 40), harness.NewTerraform(t)
	b.InitWith(tf, probe("seen", `env | grep -c =made-up`), "external")
	for i := range 150 { // more than a list of denials holds
		b.Setenv(fmt.Sprintf("SETTING_%d=made-up", i))
	}
	b.Setenv("TF_VAR_a=made-up", "TF_VAR_b=made-up", `odd "na$me", */=made-up`, "EMPTY=")
	const rule = "match = 'hashicorp/external'\nconnect = []\n"
	r := b.Run(applying(b, append(withPolicy(b, rule), "--report-file", "report.json"), tf)...)
	require.Equal(t, 1, r.Status)
	require.NotContains(t, r.Text(), "made-up")
	require.Len(t, matches(`"kind": ?"variable"`, b.Read("report.json")), 154)
	lines := regexp.MustCompile(`hint: .*(env = \[.*?\]).*(withhold = \[.*?\])`).FindStringSubmatch(r.Stderr)
	require.NotNil(t, lines, r.Stderr)

	for _, denials := range []string{"stop", "list"} {
		policy := withPolicy(b, rule+"denials = '"+denials+"'")
		for _, target := range []string{".", b.Mkdir("empty")} {
			doctor := b.Run("sh", "-c", `cd "$0" && exec "$@"`, target, harness.Shim(t), "doctor", policy[0], policy[1])
			assert.Regexp(t, `SETTING_149.*TF_VAR_b`, doctor.Stdout, denials, target)
			assert.Regexp(t, `withhold = \["EMPTY", `, doctor.Stdout, denials, target)
			assert.NotRegexp(t, "Healthy|made-up", doctor.Stdout, denials, target)
			assert.Equal(t, denials == "stop", doctor.Status != 0, denials, target)
		}
	}

	for line, want := range map[string]string{lines[1]: "153", lines[2]: "0"} {
		require.Empty(t, b.Must(applying(b, withPolicy(b, rule+line), tf)...).Stderr)
		require.Equal(t, want, probed(b, "seen"))
	}
}

func TestNeitherTheBaseNorADraftGivesASecret(t *testing.T) {
	t.Parallel()
	secrets := strings.Fields(`CI_JOB_TOKEN CI_REPOSITORY_URL CI_REGISTRY_PASSWORD SSH_PRIVATE_KEY PG_CONN_STR
		DATABASE_URL SLACK_WEBHOOK_URL GH_PAT TF_VAR_db TF_CLI_ARGS_init`)
	// With these values only the name tells. GitLab gives a secret of the type File as a path.
	for _, value := range []string{"madeup", "/tmp/madeup"} {
		b := harness.New(t, 40)
		for _, name := range secrets {
			b.Setenv(name + "=" + value)
		}
		script := "env"
		for _, program := range []string{"gh", "git", "psql", "ssh"} {
			script += "; " + b.Script("bin/"+program, "true")
		}
		for _, source := range []string{"hashicorp/external", "gitlabhq/gitlab", "cyrilgdn/postgresql", "oracle/oci"} {
			plugin, draft := asProvider(b, source, "1.0.0"), b.Write(b.Root+"/draft.toml", "")
			audit := scriptIn(b, plugin, script, "--audit", draft)
			require.Contains(t, audit.Stdout, "GH_PAT="+value)
			require.NotContains(t, audit.Stderr+b.Read(draft), "madeup")
			require.Contains(t, b.Read(draft), "\n# withhold = [\"CI_JOB_TOKEN\", \"CI_REGISTRY_PASSWORD\", "+
				`"CI_REPOSITORY_URL", "DATABASE_URL", "GH_PAT", "PG_CONN_STR", "SLACK_WEBHOOK_URL", "SSH_PRIVATE_KEY", "TF_VAR_*"]`)

			b.Write(draft, strings.Replace(b.Read(draft), `"stop"`, `"list"`, 1))
			r := scriptIn(b, plugin, script, "--policy", draft)
			require.Contains(t, r.Stdout, "PATH=", source)
			require.NotContains(t, r.Text(), "madeup", source)
		}
	}
}

func TestAHealthyRunIsAskedAboutNoVariable(t *testing.T) {
	t.Parallel()
	b := harness.New(t, 40)
	b.Setenv("BUILD_NUMBER=7", "KUBERNETES_SERVICE_HOST=192.0.2.1", "CI_NEXT_YEARS_NAME=1", "TF_DISABLE_PLUGIN_TLS=1")
	policy := withPolicy(b, "match = '*'\nconnect = []")
	r := scriptIn(b, asProvider(b, "kreuzwerker/docker", "1.0.0"), "echo ran # not $BUILD_NUMBER", policy...)
	require.Equal(t, harness.Result{Stdout: "ran\n"}, r)

	b.Setenv("CI_JOB_TOKEN=made-up", "DEPLOY_TIER=live", "SSH_AUTH_SOCK=/made-up")
	require.Empty(t, b.Must(fakeHost(b, policy, asProvider(b, "gitlabhq/gitlab", "1.0.0"))...).Stderr)
	r = b.Run(fakeHost(b, policy, asProvider(b, "acme/gitlab", "1.0.0"))...)
	require.Contains(t, r.Stderr, "the variables CI_JOB_TOKEN, DEPLOY_TIER, SSH_AUTH_SOCK", "another author's")
}

func TestAWrapperMissesNoVariableInSilence(t *testing.T) {
	t.Parallel()
	b := harness.New(t, 40)
	wrapper := b.Script("wrapper", `echo "$ROLE" >out/role; exec "$@"`)
	b.Setenv("TF_PLUGIN_WRAPPER="+wrapper, "ROLE=deploy")
	const rule = "match = '*'\nconnect = []\ncreate = ['out']\n"
	plugin := asProvider(b, "hashicorp/random", "1.0.0")
	r := b.Run(fakeHost(b, withPolicy(b, rule), plugin)...)
	require.Contains(t, r.Stderr, "it runs wrapper, which may read any variable")
	require.NoFileExists(t, b.Path("out/role"))
	b.Must(fakeHost(b, withPolicy(b, rule+"env = ['ROLE']"), plugin)...)
	require.Equal(t, "deploy\n", b.Read("out/role"))
}

// The table says what a provider reads, but not what a script in its place does.
func TestAScriptInAProvidersPlaceIsNamedInFull(t *testing.T) {
	t.Parallel()
	b := harness.New(t, 40)
	b.Setenv("ROLE=deploy")
	const installed = "mirror/registry.terraform.io/hashicorp/random/1.0.0/linux_amd64/terraform-provider-random"
	script := b.Script(installed, `echo "$ROLE" >out/role; exec `+harness.Fake(t))
	r := b.Run(fakeHost(b, withPolicy(b, "match = '*'\nconnect = []\ncreate = ['out']"), script)...)
	require.Contains(t, r.Stderr, "it runs terraform-provider-random, which may read any variable")
	require.NoFileExists(t, b.Path("out/role"))
}
