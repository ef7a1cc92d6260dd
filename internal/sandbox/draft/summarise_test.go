package draft

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/denial"
)

func numbered(format string, n int) (lines []string) {
	for i := range n {
		lines = append(lines, fmt.Sprintf(format, i))
	}
	return lines
}

// drafted returns the lines of the rule that is drafted from uses, but for its match and an empty connect.
func drafted(t *testing.T, uses []denial.Denial) (keys, comments string) {
	t.Helper()
	_, rule, _ := strings.Cut(added(t, heading, uses), "[[plugin]]\n")
	comments, keys, _ = strings.Cut(rule, "match = \"hashicorp/x\"\n")
	return strings.TrimSpace(strings.TrimSuffix(keys, "connect = []\n")), comments
}

// A draftCase gives uses as "KEY ENTRY", divided by commas.
type draftCase struct{ uses, want, comment string }

func (c draftCase) check(t *testing.T, dir string) {
	t.Helper()
	keys, comments := drafted(t, usedIn(dir, strings.Split(c.uses, ",")...))
	require.Equal(t, c.want, keys)
	require.Contains(t, comments, c.comment)
	require.Equal(t, c.comment == "", comments == "", comments)
}

func TestADraftIsShortAndNoWiderThanItSays(t *testing.T) {
	t.Setenv("HOME", "/made-up/home")
	t.Setenv("X_FILE", "/made-up/x/file")
	t.Setenv("X_PASSWORD", "made-up")
	each := func(format string, n int) string { return strings.Join(numbered(format, n), ",") }
	for name, c := range map[string]draftCase{
		"many files":       {each("read d/e/%d/f", 5000), `read = ["d/e"]`, ""},
		"many beside it":   {each("read %d", 13), `read = ["."]`, `With "." it can read the configuration`},
		"a few elsewhere":  {each("read /opt/d/%d/f", 2), `read = ["/opt/d/0/f", "/opt/d/1/f"]`, ""},
		"many in HOME":     {each("read /made-up/home/%d", 4), `read = ["~/0", "~/1", "~/2", "~/3"]`, ""},
		"all of HOME":      {"create /made-up/home", "", `Left out: write = ["~"], which would give it all your files`},
		"HOME, and a file": {"read /made-up/home,read /made-up/home/f", `read = ["~/f"]`, `Left out: read = ["~"]`},
		"all of /":         {"read /", "", `Left out: read = ["/"]`},
		"an odd name in ~": {"read /made-up/home/*", "", "Left out"},
		"odd names": {
			"read a/*,read b/\xff,read c/d ,read ~e,read $f", `read = ["$$f", "./~e", "a", "b", "c/d /"]`, "",
		},
		"beside it":        {"create .,create out,read in", `write = ["."]`, `With "." it can change the configuration`},
		"in /tmp":          {"create /tmp", `write = ["/tmp"]`, "files of other programs"},
		"an existing file": {"write out/f,write /opt/x/log", "write = [\"/opt/x/log\"]\ncreate = [\"out\"]", ""},
		"a variable's file": {
			"env X_*,read /made-up/x/file", "env = [\"X_*\"]\nread = [\"$X_FILE\"]", "May be secret: X_*",
		},
		"a profile":       {"read /made-up/home/.aws/config", `read = ["~/.aws"]`, "May be secret: ~/.aws"},
		"a choice":        {"choice A,choice X_B,env X_*", `env = ["X_*"]`, "Left out: A, which it may read"},
		"a socket":        {"write d/s,connect " + workDir + "/d/s", `connect = ["` + workDir + `/d/s"]`, ""},
		"an abstract one": {"connect @x", "", "Left out"},
		"any address":     {"connect *,connect 192.0.2.1:1,connect 127.0.0.1:1", `connect = ["*", "127.0.0.1:1"]`, "whole"},
		"too much":        {"cut", "", "may lack"},
		"a hidden call":   {"unknown ssh-agent hides its memory", "", "may lack something, as ssh-agent hides"},
	} {
		t.Run(name, func(t *testing.T) { c.check(t, workDir) })
	}
	for _, uses := range [][]string{
		slices.Concat(numbered("read /a%d/f", 13), numbered("read ../%d", 4)), numbered("create %d", 20),
	} {
		keys, comments := drafted(t, used(uses...))
		require.Len(t, strings.Split(keys, ","), len(uses), "nothing is widened")
		require.Empty(t, comments)
	}
}

func TestNamesThatChangeBecomeAWildcard(t *testing.T) {
	for name, c := range map[string]draftCase{
		"a cloud": {
			"b.s3.amazonaws.com:443,1.s3-control.us-east-1.amazonaws.com:443,db.rds.amazonaws.com:5432",
			`"*.amazonaws.com:443", "*.amazonaws.com:5432"`, `With "*.amazonaws.com:443" it can reach any customer's`,
		},
		"not a cloud":     {"notamazonaws.com:443", `"notamazonaws.com:443"`, ""},
		"one name":        {"a.corp.test:1,a.corp.test:2", `"a.corp.test:1", "a.corp.test:2"`, ""},
		"siblings":        {"a.corp.test:1,b.corp.test:1,c.corp.test:2", `"*.corp.test:1", "c.corp.test:2"`, "every name"},
		"a top domain":    {"a.com:1,b.com:1,c:1,d:1", `"a.com:1", "b.com:1", "c:1", "d:1"`, ""},
		"a country's":     {"a.co.uk:1,b.co.uk:1", `"a.co.uk:1", "b.co.uk:1"`, ""},
		"a host of sites": {"a.github.io:1,b.github.io:1", `"a.github.io:1", "b.github.io:1"`, ""},
		"addresses":       {"1.0.0.1:1,2.0.0.1:1,[::1]:1", `"1.0.0.1:1", "2.0.0.1:1", "[::1]:1"`, ""},
		"lookups": {
			"a.test,a.test:1,b.test,s3.amazonaws.com,sts.amazonaws.com:443",
			`"*.amazonaws.com:443", "a.test:1", "b.test"`, "any customer's",
		},
	} {
		c.uses, c.want = "connect "+strings.ReplaceAll(c.uses, ",", ",connect "), "connect = ["+c.want+"]"
		t.Run(name, func(t *testing.T) { c.check(t, workDir) })
	}
}

func write(t *testing.T, top string, files ...string) {
	for _, file := range files {
		require.NoError(t, os.MkdirAll(filepath.Dir(top+"/"+file), 0o700))
		require.NoError(t, os.WriteFile(top+"/"+file, nil, 0o600))
	}
}

func TestFilesOfACheckoutBecomeTheirDirectory(t *testing.T) {
	git := harness.Need(t, "git")
	top := t.TempDir()
	home, repo := top+"/home", top+"/repo"
	unit := repo + "/live/test"
	cached := unit + "/.terragrunt-cache/a/b/modules/app"
	write(t, repo, "VERSION", "live/common.yaml", "modules/m/s.py", "secrets/a", "secrets/b")
	write(t, unit, "main.tf", "top.sh", "site/index.html", "site/css/a", "site/js/a")
	for _, command := range []string{"init", "add ."} {
		out, err := exec.Command(git, append([]string{"-C", repo}, strings.Fields(command)...)...).CombinedOutput()
		require.NoError(t, err, "%s", out)
	}
	write(t, unit, "loose/a", "loose/b", "a", "b", "site/index", "build/test.zip", ".terraform/modules/m/bin/s.sh")
	write(t, top, "other/.git/HEAD")
	write(t, cached, "scripts/s.sh", "../m/s.py")
	write(t, home, ".ssh/config", ".ssh/known_hosts", ".tool/a", ".tool/b")
	t.Setenv("HOME", home)
	t.Chdir(unit)

	const whole = `With "${repo.root}" it can read the whole checkout`
	for name, c := range map[string]draftCase{
		"a tracked file":      {"read site/index.html", `read = ["site"]`, ""},
		"an untracked one":    {"read loose/a,read site/index", `read = ["loose/a", "site/index"]`, ""},
		"two untracked ones":  {"read loose/a,read loose/b", `read = ["loose"]`, ""},
		"two directories":     {"read site/css/a,read site/js/a", `read = ["site"]`, ""},
		"in the module":       {"read top.sh", `read = ["."]`, "read the configuration"},
		"two in the module":   {"read a,read b", `read = ["."]`, "read the configuration"},
		"a fetched module":    {"read .terraform/modules/m/bin/s.sh", `read = [".terraform/modules/m/bin"]`, ""},
		"another module":      {"read " + repo + "/modules/m/s.py", `read = ["${repo.root}/modules/m"]`, ""},
		"at the top":          {"read ../../VERSION", `read = ["${repo.root}"]`, whole},
		"on the way here":     {"read ../common.yaml", `read = ["${repo.root}"]`, whole},
		"beside the checkout": {"read " + top + "/other/f", `read = ["` + top + `/other/f"]`, ""},
		"secrets": {
			"read ../../secrets/a,read ../../secrets/b",
			`read = ["${repo.root}/secrets/a", "${repo.root}/secrets/b"]`, "May be secret",
		},
		"in HOME": {
			"read ~/.ssh/config,read ~/.ssh/known_hosts,read ~/.tool/a,read ~/.tool/b",
			`read = ["~/.ssh/config", "~/.ssh/known_hosts", "~/.tool"]`, "May be secret",
		},
		"git's history": {"read ../../.git/HEAD", `read = ["${repo.root}/.git"]`, "history"},
		"git's index": {
			"read ../../.git/index,ignore ../../.git/index.lock",
			"read = [\"${repo.root}\"]\nignore = [\"*/.git/*index.lock\"]", whole,
		},
		"a write to .git":    {"create ../../.git,create ../../.git/objects", "", `Left out: create = ["${repo.root}/.git"]`},
		"a write over it":    {"create ../..,create out", `create = ["out"]`, `write = ["${repo.root}"], which would let it`},
		"its own clone":      {"create build,create build/clone,create build/clone/.git", `create = ["build"]`, ""},
		"another repository": {"create " + top + "/other", "", "plant a hook"},
	} {
		c.uses = strings.ReplaceAll(c.uses, "~", home)
		t.Run(name, func(t *testing.T) { c.check(t, unit) })
	}
	for name, c := range map[string]draftCase{
		"in the cache": {"read scripts/s.sh,read ../m/s.py", `read = ["../m", "scripts"]`, ""},
		"in the unit": {
			"read " + unit + "/site/index.html,create " + unit + "/out",
			"read = [\"${terragrunt.dir}/site\"]\ncreate = [\"${terragrunt.dir}/out\"]", "",
		},
		"above the unit": {"read ../../../../../../../.git/HEAD", `read = ["${repo.root}/.git"]`, "history"},
	} {
		t.Run(name, func(t *testing.T) { c.check(t, cached) })
	}

	t.Run("another plugin's output", func(t *testing.T) {
		reads, makes := usedIn(unit, "read build/test.zip"), usedIn(unit, "create build")[1]
		makes.Plugin = provider("y")
		require.Contains(t, added(t, heading, append(reads, makes)), `read = ["build"]`, "in the same run")
		require.Contains(t, added(t, added(t, heading, []denial.Denial{makes}), reads), `read = ["build"]`, "in a later one")
	})
}

func TestWritesAreNotWidenedToAModule(t *testing.T) {
	dir := t.TempDir()
	write(t, dir, "module/main.tf")
	keys, _ := drafted(t, usedIn(dir, numbered("create module/%d", 4)...))
	require.Equal(t, `create = ["module/0", "module/1", "module/2", "module/3"]`, keys)
}

func TestOnlyANewRuleGetsItsProvidersLoginsUnseen(t *testing.T) {
	t.Setenv("HOME", "/made-up/home")
	started := []denial.Denial{{Plugin: provider("aws")}}
	require.Contains(t, added(t, heading, started), `read = ["~/.aws"]`)
	const reviewed = "version = 1\n[[plugin]]\nmatch = \"hashicorp/aws\"\n"
	require.Equal(t, reviewed, added(t, reviewed, started))
}
