package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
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
	return scriptIn(b, harness.Fake(b.T), script, runFlags...)
}

// scriptIn is scriptUnder for a copy of the fake plugin.
func scriptIn(b *harness.Box, plugin, script string, runFlags ...string) harness.Result {
	log := b.Write(b.Root+"/plugin.log", "")
	r := b.Run(fakeHost(b, runFlags, "-log", log, plugin, "script", script)...)
	_, r.Stdout, _ = strings.Cut(b.Read(log), "<script>\n")
	r.Stdout, _, _ = strings.Cut(r.Stdout, "</script>\n")
	return r
}

// asProvider installs the fake plugin as a provider in the working directory.
func asProvider(b *harness.Box, source, version string) string {
	file := fmt.Sprintf(".terraform/providers/registry.terraform.io/%s/%s/%s/terraform-provider-%s_v%[2]s",
		source, version, platform, filepath.Base(source))
	return b.Write(file, b.Read(harness.Fake(b.T)))
}

// commit is a command that commits all of a work tree.
const commit = "git add -A && git -c user.name=a -c user.email=a@example.test commit -qm a"

func TestADraftAllowsWhatAScriptUsedInAnotherCheckout(t *testing.T) {
	t.Parallel()
	harness.Need(t, "python3")
	const token = `mkdir -p ~/token/..2026_01 && cd ~/token && echo t >..2026_01/token &&
		ln -s ..2026_01 ..data && ln -s ..data/token token`
	for name, c := range map[string]struct{ setup, script, drafted string }{
		"after a cd":       {`mkdir ~/d; echo a >~/d/f`, `cd ~/d; cat f`, `read = ["~/d/f"]`},
		"a sibling":        {`echo a >../f`, `cat ../f`, `read = ["../f"]`},
		"an absolute path": {`mkdir ../.git; echo a >../f`, `cat "$(dirname "$(pwd)")/f"`, `read = ["${repo.root}/f"]`},
		"a link":           {`echo a >~/f; ln -s ~/f link`, `cat link`, `read = ["~/f"]`},
		"odd names": {
			`mkdir d; echo a >'d/$x'; echo b >"$(printf '"\n\033]')"`, `cat d/'$x' "$(printf '"\n\033]')"`,
			`read = ["\"\u000a\u001b]", "d/$$x"]`,
		},
		"a new directory": {``, `mkdir -p out/a; echo a >out/a/f; cat out/a/f`, `create = ["out"]`},
		"beside it":       {``, `echo a >f; cat f`, `write = ["f"]`},
		"beside it, with a random name": {``, `f=$(mktemp -p .); echo a >$f; cat $f`,
			"can change the configuration, and any state and providers there. " +
				"A subdirectory is safer.\nmatch = \"fake\"\nwrite = [\".\"]"},
		"a Kubernetes token": {token, `cat ~/token/token`, `read = ["~/token"]`},
		"a script that Python opens by its absolute path": {
			`mkdir -p ../modules/m; echo 'print(1)' >../modules/m/s.py`, `python3 ../modules/m/s.py`,
			`read = ["../modules/m/s.py"]`,
		},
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
			enforced := run(second, "deeper/down/unit", "--log=error", "--policy", draft)
			require.Equal(t, harness.Result{Stdout: audited.Stdout}, enforced)
			require.Contains(t, scriptUnder(second, "cat ~/unused", "--policy", draft).Stderr, "/home/unused")
		})
	}
}

func TestADraftOfGitHoldsAfterACommitAndLetsNoHookIn(t *testing.T) {
	first, draft := auditBox(t)
	harness.Need(t, "git")
	// git looks into a file whose time has changed, and then refreshes its index.
	const touch, describe = "touch -d tomorrow *.txt", "git describe --always --dirty"
	checkOut := func(b *harness.Box, unit string) {
		b.Must("sh", "-ec", "git init -q; echo a >a.txt; "+commit+"; "+touch)
		b.Dir = b.Mkdir(unit)
	}
	checkOut(first, "test")
	scriptUnder(first, describe, "--audit", draft)
	require.Contains(t, first.Read(draft),
		"\nread = [\"${repo.root}\"]\nignore = [\"*/.git/*index.lock\"]\nconnect = []\n")
	require.Contains(t, first.Read(draft), `# With "${repo.root}" it can read the whole checkout`)

	b := harness.NewAs(t, first.UID, 40)
	top := b.Dir
	checkOut(b, "live/prod")
	b.Must("sh", "-ec", "cd ../..; echo b >b.txt; "+commit+"; "+touch)
	enforced := scriptUnder(b, describe, "--policy", draft)
	require.Equal(t, b.Must("sh", "-c", describe), enforced)

	planting := scriptUnder(b, "echo >../../.git/hooks/pre-commit", "--policy", draft)
	require.NoFileExists(t, top+"/.git/hooks/pre-commit")
	require.Contains(t, planting.Text(), "would let it plant a hook")
	require.NotContains(t, planting.Text(), "to allow it")
}

func TestADraftOfAHelperInAProvidersPackageHoldsAfterAnUpgrade(t *testing.T) {
	b, draft := auditBox(t)
	for _, step := range [][2]string{{"--audit", "1.0.0"}, {"--policy", "2.0.0"}} {
		provider := asProvider(b, "acme/tool", step[1])
		b.Script(filepath.Dir(provider)+"/bin/helper", "echo "+step[1])
		r := scriptIn(b, provider, `"$(dirname "$0")/bin/helper"`, step[0], draft)
		require.Equal(t, step[1]+"\n", r.Stdout, r.Stderr)
		require.NotContains(t, b.Read(draft), "read =")
	}
	r := scriptIn(b, asProvider(b, "acme/tool", "2.0.0"), `cat .terraform/*/*/*/*/1.0.0/*/bin/helper`, "--policy", draft)
	require.Contains(t, r.Text(), "denied", "another package stays closed")
}

func TestADraftHasTheVariablesThatOnlyTheNextRunSets(t *testing.T) {
	b, draft := auditBox(t)
	const show = "env | grep -e ^AWS_ -e ^PG -e ^GITHUB_"
	aws := asProvider(b, "hashicorp/aws", "1.0.0")
	psql := b.Write("bin/psql", b.Read(harness.Need(t, "true")))
	scriptIn(b, aws, "true", "--audit", draft)
	scriptUnder(b, psql, "--audit", draft)

	b.Write(draft, "withhold = ['GITHUB_TOKEN', 'AWS_*']\n"+b.Read(draft))
	b.Setenv("AWS_PROFILE=prod", "GITHUB_TOKEN=made-up")
	b.Write(b.Root+"/home/.aws/config", "[profile prod]\n")
	r := scriptIn(b, aws, show+"; cat ~/.aws/config", "--policy", draft)
	require.Equal(t, harness.Result{Stdout: "AWS_PROFILE=prod\n[profile prod]\n"}, r)

	b.Setenv("PGHOST=prod")
	require.Equal(t, harness.Result{Stdout: "PGHOST=prod\n"}, scriptUnder(b, psql+"; "+show, "--policy", draft))
}

func TestADraftNamesNoPathForAProgramThatHidesItsMemory(t *testing.T) {
	b, draft := auditBox(t)
	harness.Need(t, "ssh-agent")
	scriptUnder(b, `eval "$(ssh-agent -s -a "$TMPDIR/agent")"; kill $SSH_AGENT_PID`, "--audit", draft)
	require.Regexp(t, "# This rule may lack something, as .*ssh-agent.* hides its memory", b.Read(draft))
	require.NotRegexp(t, `(?m)^(write|create) =`, b.Read(draft))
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

func TestAnAuditSaysWhatItAdded(t *testing.T) {
	b, draft := auditBox(t)
	b.Write("in\u202e", "")
	require.Equal(t, "shim: the audit added to "+draft+":\nshim:   fake, a new rule\nshim:     read = [\"in\\u202e\"]\n",
		scriptUnder(b, "cat in\u202e", "--audit", draft).Stderr)
	require.Equal(t, "shim: the audit found nothing new: "+draft+" allows all that was used by fake\n",
		scriptUnder(b, "cat in\u202e", "--audit", draft).Stderr)
	require.Equal(t, "shim: the audit added to "+draft+":\nshim:   fake\nshim:     create = [\"out\"]\n",
		scriptUnder(b, "cat in\u202e; mkdir out", "--audit", draft).Stderr)
	for range 2 { // the second time, the draft has the comment already
		require.Regexp(t, `does not allow all that was used:\n.*fake\n.*Left out: read = \["~"\]`,
			scriptUnder(b, "ls ~", "--audit", draft).Stderr)
	}
	require.Contains(t, b.Must(b.Shim(flags("--audit", draft), "true")...).Stderr, "as no plugin started")
}

func TestAnAuditOfAPlanSaysThatAnApplyNeedsMore(t *testing.T) {
	b, draft := auditBox(t)
	tf := terraform(b, harness.LocalFile)
	const more = "an apply will need more"
	require.Contains(t, b.Must(b.Shim(flags("--audit", draft), tf, "plan", "-out", "plan")...).Stderr, more)
	require.NotContains(t, b.Must(b.Shim(flags("--audit", draft), tf, "apply", "plan")...).Stderr, more)
}

func TestAHintForATempFileAtTheTopOfTheModuleShowsTheSafeWay(t *testing.T) {
	b, policy := auditBox(t)
	const rule = "version = 1\n[[plugin]]\nmatch = 'fake'\nconnect = []\n"
	hint := scriptUnder(b, "mktemp -p .", "--policy", b.Write(policy, rule)).Text()
	shown := regexp.MustCompile(`the safe way is .*?, as in (\S+), with (.*?\]); `).FindStringSubmatch(hint)
	require.NotNil(t, shown, hint)
	r := scriptUnder(b, "echo >"+shown[1], "--policy", b.Write(policy, rule+shown[2]))
	require.Equal(t, harness.Result{}, r, "it works, and with no warning")
	require.FileExists(t, b.Path(shown[1]))
}

func TestAHintIsAsWideAsADraft(t *testing.T) {
	b, draft := auditBox(t)
	harness.Need(t, "git")
	b.Write("modules/m/data.json", "")
	b.Must("sh", "-ec", "git init -q; "+commit)
	b.Dir = b.Mkdir("live/test")
	b.Write("build/test.zip", "")
	const script = "cat ../../modules/m/data.json build/test.zip"
	const rules = "version = 1\ndenials = 'list'\n[[plugin]]\nmatch = 'hashicorp/archive'\ncreate = ['build']\n" +
		"[[plugin]]\nmatch = 'fake'\n"
	hints := scriptUnder(b, script, "--policy", b.Write(draft, rules)).Stderr
	require.Contains(t, hints, `add read = ["${repo.root}/modules/m"]`)
	require.Contains(t, hints, `add read = ["build"]`)
	scriptUnder(b, script, "--audit", draft)
	require.Contains(t, b.Read(draft), `read = ["${repo.root}/modules/m", "build"]`)
}

func TestADraftKeepsItsFile(t *testing.T) {
	t.Parallel()
	harness.NeedRoot(t)
	const stat = "stat -L -c '%u %g %a %h' policy.toml"
	for name, c := range map[string]struct {
		uid   int
		setup string
	}{
		"of a user, for root":       {0, fmt.Sprintf("chown %d:%[1]d policy.toml; chmod 640 policy.toml", harness.UserID)},
		"of another user, to share": {harness.UserID, fmt.Sprintf("chown %d *; chmod 666 *", harness.StrangerID)},
		"with a hard link":          {0, "ln policy.toml other.toml"},
		"behind a symbolic link":    {0, "mv policy.toml other.toml; ln -s other.toml policy.toml"},
	} {
		t.Run(name, func(t *testing.T) {
			b := harness.NewAs(t, c.uid, 40)
			b.Write("policy.toml", "version = 1\n")
			root := *b
			root.UID = 0
			before := root.Must("sh", "-ec", c.setup+"; "+stat+"; ls -AF")
			require.Zero(t, scriptUnder(b, "true", "--audit", "policy.toml").Status)
			require.Equal(t, before, root.Must("sh", "-ec", stat+"; ls -AF"))
			files, _ := filepath.Glob(b.Path("*.toml"))
			for _, file := range files {
				require.Contains(t, b.Read(file), `match = "fake"`)
			}
		})
	}
}

func TestANewDraftHonoursTheUmask(t *testing.T) {
	b, draft := auditBox(t)
	for umask, mode := range map[string]string{"077": "600", "002": "664"} {
		audit := b.Shim(flags("--audit", draft+umask), "true")
		b.Must(append([]string{"sh", "-c", "umask " + umask + `; exec "$@"`, "sh"}, audit...)...)
		require.Equal(t, mode+"\n", b.Must("stat", "-c", "%a", draft+umask).Stdout)
	}
}

func TestAReadOnlyDraftIsRefusedBeforeTheHostStarts(t *testing.T) {
	t.Parallel()
	harness.EachUser(t, func(t *testing.T, uid int) {
		b := harness.NewAs(t, uid, 40)
		require.NoError(t, os.Chmod(b.Write("policy.toml", "version = 1\n"), 0o444))
		r := b.Run(b.Shim(flags("--audit", "policy.toml"), "echo", "started")...)
		require.Equal(t, 125, r.Status)
		require.Empty(t, r.Stdout)
		require.Contains(t, r.Stderr, "policy.toml: it is read-only")
	})
}

func TestADraftThatCantBeWrittenIsNoSuccess(t *testing.T) {
	t.Parallel()
	harness.NeedRoot(t)
	const fill = "cat /dev/zero >disk/filler 2>/dev/null; "
	// audit runs a script in a plugin, with mounts of its own and a small disk.
	audit := func(t *testing.T, setup, draft, script string) (*harness.Box, harness.Result) {
		b := harness.New(t, 40)
		b.Mkdir("disk")
		b.Write("policy.toml", "version = 1\n")
		b.Write("mounted.toml", "")
		setup = "mount -t tmpfs -o size=64k none disk; " + setup
		inNamespace := []string{harness.Need(t, "unshare"), "--mount", "sh", "-c", setup + `"$@"`, "sh"}
		host := fakeHost(b, flags("--audit", draft), harness.Fake(t), "script", "mkdir started; "+script)
		return b, b.Run(append(inNamespace, host...)...)
	}
	for name, c := range map[string]struct{ setup, draft, cause string }{
		"a full disk":          {fill, "disk/policy.toml", "no space left"},
		"a read-only mount":    {"mount --bind -o ro policy.toml mounted.toml; ", "mounted.toml", "read-only"},
		"a mount that is full": {": >disk/f; mount --bind disk/f mounted.toml; " + fill, "mounted.toml", "no space left"},
	} {
		t.Run(name, func(t *testing.T) {
			b, r := audit(t, c.setup, c.draft, "")
			require.Equal(t, 125, r.Status, r.Text())
			require.Contains(t, r.Stderr, c.cause)
			require.NoDirExists(t, b.Path("started"))
		})
	}
	t.Run("a bind mount is written", func(t *testing.T) {
		b, r := audit(t, "mount --bind policy.toml mounted.toml; ", "mounted.toml", "")
		require.Zero(t, r.Status, r.Text())
		require.Contains(t, b.Read("policy.toml"), `create = ["started"]`)
	})
	t.Run("a disk that fills in mid-run", func(t *testing.T) {
		b, r := audit(t, "", "disk/policy.toml", fill)
		_, printed, _ := strings.Cut(r.Stderr, "so that you can save it yourself\n")
		saved := scriptUnder(b, "mkdir started/again", "--policy", b.Write(b.Root+"/saved.toml", printed))
		require.Equal(t, harness.Result{}, saved, r.Stderr)
		require.Equal(t, 125, r.Status)
	})
}

func TestThePageOnAdoptingAPolicyWorks(t *testing.T) {
	b, draft := auditBox(t)
	tf := harness.NewTerraform(t)
	step := adoptingSteps(b, tf)
	b.Setenv("STAGE=prod")
	b.InitWith(tf, `
data "external" "stage" { program = ["sh", "-c", "printf '{\"name\": \"%s\"}' $STAGE"] }
resource "random_pet" "name" { prefix = data.external.stage.result.name }
output "name" { value = random_pet.name.id }`, "external", "random")
	b.SetTmp(150) // each command that starts a provider has to go through shim
	const compare = "## 4. Compare the plans"
	for _, heading := range []string{"## 1. Audit", compare} {
		r := step(heading)
		require.Zero(t, r.Status, r.Text())
	}
	require.Contains(t, step("## 3. Try it without enforcing").Stderr, "found nothing new")

	drafted := b.Read(draft)
	b.Write(draft, strings.Replace(drafted, `env = ["STAGE"]`, `ignore = ["STAGE"]`, 1))
	differs := step(compare)
	require.NotZero(t, differs.Status)
	require.Regexp(t, `(?m)^< +"prefix": "prod"`, differs.Stdout, "it shows a variable that is withheld in silence")

	b.Write(draft, drafted)
	require.Contains(t, step("## 5. Enforce").Stdout, `name = "prod-`)
}
