package policy

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func readOf(path string) (Rule, error) {
	p, err := Parse("p.toml", []byte("version = 1\n[[plugin]]\nmatch = '*'\nread = ['"+path+"']"))
	if err != nil {
		return Rule{}, err
	}
	return p.Rules[0], nil
}

func TestTheTopOfTheCheckout(t *testing.T) {
	top := t.TempDir()
	t.Setenv("HOME", top+"/home")
	for _, mark := range []string{
		".git", "home/.git", "git/.git", "git/live/root.hcl", "git/u/.terragrunt-cache/a/.git", "tree/root.hcl", "tmp/.git",
	} {
		require.NoError(t, os.MkdirAll(top+"/"+mark, 0o700))
	}
	require.NoError(t, os.Chmod(top+"/tmp", os.ModeSticky|0o777))
	for dir, want := range map[string][]string{
		"git": {top + "/git/f"}, "git/live/a/b": {top + "/git/f"}, "git/u/.terragrunt-cache/a/b": {top + "/git/f"},
		"tree/a": {top + "/tree/f"}, "home/a": nil, "plain": nil, "tmp/a": nil,
	} {
		require.NoError(t, os.MkdirAll(top+"/"+dir, 0o700))
		t.Chdir(top + "/" + dir)
		rule, err := readOf("${repo.root}/f")
		require.NoError(t, err)
		require.Equal(t, want, rule.Read, dir)
	}
}

func TestTheDirectoryOfATerragruntUnit(t *testing.T) {
	const cached = "/u/.terragrunt-cache/a/b"
	for path, want := range map[string][2]string{
		"${terragrunt.dir}": {"../../..", "."}, "${terragrunt.dir}/a/": {"../../../a", "a"},
		"${terragrunt.dir}/../a": {"../../../../a", "../a"}, "./a": {"a", "a"},
	} {
		rule, err := readOf(path)
		require.NoError(t, err)
		require.Equal(t, want, [2]string{rule.In(cached, Anchors{}).Read[0], rule.In("/u", Anchors{}).Read[0]}, path)
	}
}

func TestAnAnchorCanOnlyStartAPath(t *testing.T) {
	for _, path := range []string{"a/${repo.root}", "${repo.root}a", "${terragrunt.dir}a", "${repo.top}", "${$}"} {
		_, err := readOf(path)
		require.ErrorContains(t, err, "is not expanded", path)
	}
}

func TestTwoDollarsAreOne(t *testing.T) {
	rule, err := readOf("a$$HOME/$${b")
	require.NoError(t, err)
	require.Equal(t, []string{"a$HOME/${b"}, rule.Read)
}

func TestAUnitIsFoundFromACopyInAnyDownloadDirectory(t *testing.T) {
	top := t.TempDir()
	t.Setenv("HOME", top+"/home")
	for _, dir := range []string{".git", "live/a", "live/b/.terragrunt-stack/c", "shared"} {
		require.NoError(t, os.MkdirAll(top+"/repo/"+dir, 0o700))
	}
	require.NoError(t, os.Symlink("repo", top+"/link"))
	t.Chdir(top + "/link/live")
	p, err := Parse("p.toml", []byte("version = 1\n[[plugin]]\nmatch = '*'\n"+
		"read = ['${terragrunt.dir}/f']\nconnect = ['${terragrunt.dir}/s', 'a.test:1']"))
	require.NoError(t, err)
	for typed, unit := range map[string]string{
		"repo/live": "repo/live", "repo/live/a": "repo/live/a", "link/live/a": "repo/live/a", "repo/shared": "repo/shared",
		"repo/live/b/.terragrunt-stack/c": "repo/live/b/.terragrunt-stack/c", "unknown": "",
	} {
		dir := filepath.Join(top, "downloads", UnitHash(top+"/"+typed), UnitHash("source"), "module")
		want := dir
		if unit != "" {
			want = top + "/" + unit
		}
		rule := p.Rules[0].In(dir, p.Anchors)
		require.Equal(t, want+"/f", filepath.Join(dir, rule.Read[0]), typed)
		require.Equal(t, []string{want + "/s", "a.test:1"}, rule.Connect, typed)
	}
}

func TestTheAnchorsHaveTheVariablesThatNameAPath(t *testing.T) {
	top := t.TempDir()
	require.NoError(t, os.Symlink("real", top+"/link"))
	for name, value := range map[string]string{"X_FILE": top + "/link/f", "X_WORD": "f", "X.ODD": top, "OLDPWD": top} {
		t.Setenv(name, value)
	}
	named := slices.DeleteFunc(FindAnchors().Variables, func(entry string) bool {
		return !strings.Contains(entry, top) && !strings.HasPrefix(entry, "X_")
	})
	require.Equal(t, []string{"X_FILE=" + top + "/real/f"}, named)
}

func TestAUnitIsUnknownWhereSHA1IsForbidden(t *testing.T) {
	if os.Getenv("GODEBUG") != "fips140=only" {
		again := exec.Command("/proc/self/exe", "-test.run=^"+t.Name()+"$")
		again.Env = []string{"GODEBUG=fips140=only"}
		out, err := again.CombinedOutput()
		require.NoError(t, err, "%s", out)
		return
	}
	top, hash := t.TempDir(), strings.Repeat("h", 27)
	dir := filepath.Join(top, "downloads", hash, hash)
	require.Equal(t, Unit{Dir: dir}, Anchors{Start: top}.UnitOf(dir))
}
