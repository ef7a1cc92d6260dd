package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

// watchingPolicy writes a policy with this value of denials and these rules, and returns its path.
func watchingPolicy(b *harness.Box, name, denials string, rules ...string) string {
	return b.Write(b.Root+"/"+name,
		fmt.Sprintf("version = 1\ndenials = %q\n[[plugin]]\n%s\n", denials, strings.Join(rules, "\n[[plugin]]\n")))
}

// underDenials runs a command under such a policy.
func underDenials(b *harness.Box, denials string, rules []string, argv ...string) harness.Result {
	return b.Run(b.Shim(flags("--policy", watchingPolicy(b, "policy.toml", denials, rules...)), argv...)...)
}

func TestAWithheldVariableDestroysNothingInSilence(t *testing.T) {
	t.Parallel()
	b, tf := harness.NewAs(t, harness.Unprivileged(), 40), harness.NewTerraform(t)
	b.Script("stage.sh", `echo "{\"stage\": \"${DEPLOY_STAGE:-dev}\"}"`)
	b.InitWith(tf, `data "external" "stage" { program = ["./stage.sh"] }
resource "terraform_data" "live" { count = data.external.stage.result.stage == "live" ? 1 : 0 }`, "external")
	b.Setenv("DEPLOY_STAGE=live")
	b.Must(append([]string{tf}, apply...)...)
	const rule = "match = \"hashicorp/external\"\nread = [\"stage.sh\"]\n"

	listed := underDenials(b, "list", []string{rule}, tf, "plan", "-no-color")
	require.Zero(t, listed.Status, listed.Stderr)
	require.Contains(t, listed.Stdout, "1 to destroy")
	denied := `the variable DEPLOY_STAGE; it may read any variable; to allow it, add env = ["DEPLOY_STAGE"] to the ` +
		"rule at " + b.Root + `/policy.toml:3; if it can do without, add withhold = ["DEPLOY_STAGE"]` + "\n"
	require.Equal(t, "shim: hashicorp/external was denied "+denied+
		"shim: the policy denied hashicorp/external:\nshim:   "+denied, listed.Stderr)

	stopped := underDenials(b, "stop", []string{rule}, append([]string{tf}, apply...)...)
	require.Equal(t, 1, stopped.Status)
	require.Contains(t, stopped.Text(), "hashicorp/external was stopped, as its policy denied the variable DEPLOY_STAGE")

	allowed := underDenials(b, "stop", []string{rule + `env = ["DEPLOY_STAGE"]`}, tf, "plan", "-no-color")
	require.Contains(t, allowed.Stdout, "No changes")
	require.Empty(t, allowed.Stderr)
}

func TestAFileThatStaysIsNotCalledDestroyedInSilence(t *testing.T) {
	t.Parallel()
	b, tf := harness.NewAs(t, harness.Unprivileged(), 40), harness.NewTerraform(t)
	b.InitWith(tf, harness.LocalFile, "local")
	b.Must(append([]string{tf}, apply...)...)
	rules, destroy := []string{"match = \"hashicorp/local\"\nread = [\".\"]"},
		[]string{tf, "destroy", "-auto-approve", "-no-color"}

	stopped := underDenials(b, "stop", rules, destroy...)
	require.Equal(t, 1, stopped.Status)
	require.Contains(t, stopped.Text(), "was stopped, as its policy denied writing "+b.Path("hello.txt"))
	require.Contains(t, b.Read("terraform.tfstate"), "hello.txt")

	listed := underDenials(b, "list", rules, destroy...)
	require.Contains(t, listed.Stdout, "1 destroyed")
	require.FileExists(t, b.Path("hello.txt"))
	require.Regexp(t, `writing \S+/hello.txt.*; to allow it, add write = \["hello.txt"\]`, listed.Stderr)
}

// readsSecret returns the arguments of the fake host for a plugin that is denied the file "secret".
func readsSecret(b *harness.Box) []string {
	b.Write("secret", "text")
	return []string{harness.Fake(b.T), "script", `echo >"$TMPDIR/own"; cat "$TMPDIR/own" secret`}
}

// withPluginLog runs a command of the fake host that has "-log", "log", and then prints that to stderr.
func withPluginLog(argv ...string) []string {
	return append([]string{"/bin/sh", "-c", `"$@"; status=$?; cat log >&2; exit $status`, "sh"}, argv...)
}

// wrapping is the command of a host that itself puts `shim wrap` before its plugin.
func wrapping(b *harness.Box, policy string, plugin ...string) []string {
	return withPluginLog(append([]string{
		harness.Fake(b.T), "host", "-log", "log", harness.Shim(b.T), "wrap", "--policy", policy, "--",
	}, plugin...)...)
}

func TestDenialsAreSeenByEveryWayIn(t *testing.T) {
	t.Parallel()
	harness.EachUser(t, func(t *testing.T, uid int) {
		for _, denials := range []string{"list", "stop"} {
			b, shim := harness.NewAs(t, uid, 150), harness.Shim(t)
			policy, plugin := watchingPolicy(b, "policy.toml", denials, `match = "*"`), readsSecret(b)
			under := func(more ...string) []string { return fakeHost(b, append(more, "--policy", policy), plugin...) }
			b.Write(b.Root+"/real/terraform", b.Read(harness.Fake(t)))
			symlink(b, shim, b.Root+"/links/terraform")
			for way, argv := range map[string][]string{
				"run":            under(),
				"tmpfs":          under("--tmpfs"),
				"offline":        under("--offline", "*"),
				"tmpfs, offline": under("--tmpfs", "--offline", "*"),
				"no namespaces":  denying(t, "userns", under("--offline", "*")...),
				"in a plain run": b.Shim(nil, under()...),
				"around a run":   b.Shim(flags("--policy", policy), fakeHost(b, nil, plugin...)...),
				"link": slices.Concat([]string{
					"env", "SHIM_POLICY=" + policy, "SHIM_HOST=terraform",
					fmt.Sprintf("PATH=%s/links:%[1]s/real:/usr/bin:/bin", b.Root), "terraform", "host",
				}, plugin),
				"wrap on its own": wrapping(b, policy, plugin...),
			} {
				r := b.Run(argv...)
				assert.Equal(t, denials == "stop", r.Status != 0, "%s, %s: %s", denials, way, r.Stderr)
				assert.Equal(t, []string{"shim:   reading " + b.Path("secret") + `; to allow it, add read = ["secret"]`},
					matches(`shim:   .*\]`, r.Stderr), "%s, %s: %s", denials, way, r.Stderr)
			}
		}
	})
}

func TestEachNestedPolicyGovernsWhatItDenied(t *testing.T) {
	t.Parallel()
	const gives, ignores = `read = ["secret"]`, `ignore = ["secret"]`
	for _, c := range []struct {
		outer, outerKeys, inner, innerKeys string
		blamed                             string
		status                             int
	}{
		{"stop", gives, "list", "", "inner", 0},
		{"list", "", "stop", gives, "outer", 0},
		{"stop", "", "list", ignores, "outer", 1},
		{"list", "", "stop", "", "inner", 1},
		{"stop", gives, "off", "", "", 0},
		{"stop", ignores, "stop", gives, "", 0},
	} {
		b := harness.New(t, 150)
		outer := watchingPolicy(b, "outer", c.outer, "match = \"fake\"\n"+c.outerKeys)
		inner := watchingPolicy(b, "inner", c.inner, "match = \"fake\"\n"+c.innerKeys)
		r := b.Run(b.Shim(flags("--policy", outer), fakeHost(b, flags("--policy", inner), readsSecret(b)...)...)...)
		assert.Equal(t, c.status, r.Status, "%v: %s", c, r.Stderr)
		_, blamed, _ := strings.Cut(strings.Join(matches(`shim:   .*`, r.Stderr), ""), "the rule at "+b.Root+"/")
		assert.Equal(t, c.blamed, strings.TrimSuffix(blamed, ":3"), "%v: %s", c, r.Stderr)
	}
}

func TestWherePtraceIsRefusedListWarnsOnceAndStopRefuses(t *testing.T) {
	t.Parallel()
	b := harness.NewAs(t, harness.Unprivileged(), 150)
	launch := func(denials string) harness.Result {
		policy := watchingPolicy(b, "policy.toml", denials, `match = "fake"`)
		return b.Run(denying(t, "ptrace", wrapping(b, policy, readsSecret(b)...)...)...)
	}
	listed := launch("list")
	require.Zero(t, listed.Status, listed.Stderr)
	require.Len(t, matches("unseen", listed.Stderr), 1, listed.Stderr)
	require.Contains(t, listed.Stderr, "Permission denied", "the policy still holds")

	stopped := launch("stop")
	require.Equal(t, 1, stopped.Status)
	require.Regexp(t, `fake was not started.*denials = "stop"`, stopped.Text())
	require.NotContains(t, stopped.Stderr, "<script>")
}

func TestAScriptMayTraceUnlessItIsSupervised(t *testing.T) {
	t.Parallel()
	b, tf := harness.NewAs(t, harness.Unprivileged(), 150), harness.NewTerraform(t)
	b.InitWith(tf, probe("traced", fmt.Sprintf(`%s -o /dev/null echo traced; %s run -- echo nested`,
		harness.Need(t, "strace"), harness.Shim(t))), "external")
	const rule = `match = "hashicorp/external"`

	off := b.Must(applying(b, withPolicy(b, rule+"\ndenials = \"off\""), tf)...)
	require.Equal(t, "traced\nnested", probed(b, "traced"))
	require.Empty(t, off.Stderr)

	require.Empty(t, b.Must(applying(b, withPolicy(b, rule), tf)...).Stderr)
	require.Regexp(t, `(?s)strace.*Operation not permitted.*\nnested$`, probed(b, "traced"))
}

func TestAGoHostGetsDenialsAsValues(t *testing.T) {
	t.Parallel()
	host := harness.Build(t, "denialhost", "e2e/fixtures/denialhost")
	for _, denials := range []string{"list", "stop"} {
		b := harness.NewAs(t, harness.Unprivileged(), 150)
		policy := watchingPolicy(b, "policy.toml", denials, `match = "fake"`)
		b.Write("secret", "text")
		command := func(policy string) []string {
			return []string{host, harness.Shim(t), policy, harness.Fake(t), "script", "cat secret secret"}
		}
		denial := fmt.Sprintf(`{read %s %%d read = ["secret"]}`, b.Path("secret"))
		want := fmt.Sprintf("told "+denial+"\nlisted ["+denial+"]\nstopped false\n", 1, 2)
		if denials == "stop" {
			want = fmt.Sprintf("told "+denial+"\nlisted ["+denial+"]\nstopped true\n", 1, 1)
		}
		for way, argv := range map[string][]string{
			"on its own":         command(policy),
			"below a plain run":  b.Shim(nil, command(policy)...),
			"below an isolation": b.Shim(flags("--offline", "fake"), command(policy)...),
			"below the policy":   b.Shim(flags("--policy", policy), command("")...),
		} {
			r := b.Run(argv...)
			assert.Equal(t, want, r.Stdout, "%s, %s: %s", denials, way, r.Stderr)
			if way == "below the policy" {
				assert.Contains(t, r.Stderr, "the policy denied fake", denials)
			}
		}
	}
}
