package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

// auditBox returns a box, and the name of a draft outside its working directory.
func auditBox(t *testing.T) (b *harness.Box, draft string) {
	t.Parallel()
	b = harness.NewAs(t, harness.Unprivileged(), 40)
	return b, b.Root + "/policy.toml"
}

// scriptUnder runs a shell script in a plugin, and returns its output as Stdout.
func scriptUnder(b *harness.Box, script string, runFlags ...string) harness.Result {
	log := b.Write(b.Root+"/plugin.log", "")
	r := b.Run(fakeHost(b, runFlags, "-log", log, harness.Fake(b.T), "script", script)...)
	_, r.Stdout, _ = strings.Cut(b.Read(log), "<script>\n")
	r.Stdout, _, _ = strings.Cut(r.Stdout, "</script>\n")
	return r
}

func TestADraftAllowsWhatAScriptUsedInAnotherCheckout(t *testing.T) {
	t.Parallel()
	const token = `mkdir -p ~/token/..2026_01 && cd ~/token && echo t >..2026_01/token && ln -s ..2026_01 ..data && ln -s ..data/token token`
	for name, c := range map[string]struct{ setup, script, drafted string }{
		"after a cd":         {`mkdir ~/d; echo a >~/d/f`, `cd ~/d; cat f`, `read = ["~/d/f"]`},
		"a sibling":          {`echo a >../f`, `cat ../f`, `read = ["../f"]`},
		"an absolute path":   {`mkdir ../.git; echo a >../f`, `cat "$(dirname "$(pwd)")/f"`, `read = ["$PWD/../f"]`},
		"a link":             {`echo a >~/f; ln -s ~/f link`, `cat link`, `read = ["~/f"]`},
		"odd names":          {`mkdir d; echo a >'d/$x'; echo b >"$(printf '"\n\033]')"`, `cat d/'$x' "$(printf '"\n\033]')"`, `read = ["\"\U0000000a\U0000001b]", "d"]`},
		"a new directory":    {``, `mkdir -p out/a; echo a >out/a/f; cat out/a/f`, `create = ["out"]`},
		"beside it":          {``, `echo a >f; cat f`, "can change the configuration, and any state and providers there. A subdirectory is safer.\nmatch = \"fake\"\nwrite = [\".\"]"},
		"a Kubernetes token": {token, `cat ~/token/token`, `read = ["~/token"]`},
	} {
		t.Run(name, func(t *testing.T) {
			first, draft := auditBox(t)
			run := func(b *harness.Box, dir string, runFlags ...string) harness.Result {
				b.Dir = b.Mkdir(dir)
				b.Write(b.Root+"/home/unused", "")
				b.Must("sh", "-c", c.setup)
				r := scriptUnder(b, c.script, runFlags...)
				require.Zero(t, r.Status, r.Text())
				return r
			}
			audited := run(first, "unit", "--audit", draft)
			require.NotEmpty(t, audited.Stdout)
			require.Contains(t, first.Read(draft), c.drafted+"\nconnect = []\n")

			second := harness.NewAs(t, first.UID, 40)
			require.Equal(t, harness.Result{Stdout: audited.Stdout}, run(second, "deeper/down/unit", "--log=error", "--policy", draft))
			require.Contains(t, scriptUnder(second, "cat ~/unused", "--policy", draft).Stderr, "/home/unused")
		})
	}
}

func TestADraftNamesTheDirectoryOfAFileThatIsReplacedInMidRun(t *testing.T) {
	b, draft := auditBox(t)
	b.Must("mkfifo", "started", "replaced")
	run := func(runFlags ...string) {
		b.Write("given/token", "old")
		b.Write("given/next", "new")
		// It repeats the rename until the file's coarse clock has moved on.
		b.Start("sh", "-c", "cat started; touch before; until [ given/next -nt before ]; do touch given/next; done; mv given/next given/token; : >replaced")
		r := scriptUnder(b, ": >started; cat replaced given/token", runFlags...)
		require.Equal(t, "new", r.Stdout, r.Stderr)
	}
	run("--audit", draft)
	require.Contains(t, b.Read(draft), `read = ["given", "replaced"]`)
	run("--policy", draft)
}

func TestAnAuditLiftsNoPolicyAndDraftsWhatThatDenied(t *testing.T) {
	t.Parallel()
	for _, denials := range []string{"stop", "list", "off"} {
		for _, file := range []string{"policy.toml", "other.toml"} {
			t.Run(denials+" "+file, func(t *testing.T) {
				b, policy := auditBox(t)
				text := "version = 1\ndenials = \"" + denials + "\"\n[[plugin]] # ours\nmatch = \"fake\"\n"
				b.Write(policy, text)
				b.Write("f", "private")
				draft := b.Root + "/" + file
				r := scriptUnder(b, "cat f", "--policy", policy, "--audit", draft)
				require.NotContains(t, r.Stdout, "private")
				require.Equal(t, denials == "stop", r.Status != 0, r.Text())
				require.Contains(t, b.Read(policy), text)
				require.Equal(t, harness.Result{Stdout: "private"}, scriptUnder(b, "cat f", "--policy", draft))
			})
		}
	}
}

func TestThePageOnAdoptingAPolicyWorks(t *testing.T) {
	b, draft := auditBox(t)
	tf := harness.NewTerraform(t)
	b.Mkdir("../bin")
	for name, program := range map[string]string{"shim": harness.Shim(t), "jq": harness.Need(t, "jq")} {
		require.NoError(t, os.Symlink(program, b.Root+"/bin/"+name))
	}
	b.Setenv("PATH="+b.Root+"/bin:"+filepath.Dir(tf)+":/usr/bin:/bin", "STAGE=prod")
	b.InitWith(tf, `
data "external" "stage" { program = ["sh", "-c", "printf '{\"name\": \"%s\"}' $STAGE"] }
resource "random_pet" "name" { prefix = data.external.stage.result.name }
output "name" { value = random_pet.name.id }`, "external", "random")
	step := func(heading string) harness.Result {
		return b.Run("sh", "-ec", harness.CodeBlock(t, "docs/adopting.md", heading, "sh"))
	}
	const compare = "## 2. Compare the plan with the bare one"
	for _, heading := range []string{"## 1. Audit", compare} {
		r := step(heading)
		require.Zero(t, r.Status, r.Text())
	}

	drafted := b.Read(draft)
	b.Write(draft, strings.Replace(drafted, `env = ["STAGE"]`, `ignore = ["STAGE"]`, 1))
	differs := step(compare)
	require.NotZero(t, differs.Status)
	require.Regexp(t, `(?m)^< +"prefix": "prod"`, differs.Stdout, "the comparison shows a variable that is withheld in silence")

	b.Write(draft, drafted)
	require.Contains(t, step("## 3. Enforce").Stdout, `name = "prod-`)
}
