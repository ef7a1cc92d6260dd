package denial

import (
	"math/rand/v2"
	"os"
	"path"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/internal/sandbox/policy"
	"github.com/plugin-shim/plugin-shim/internal/sys/finding"
)

func oddName(r *rand.Rand) string {
	parts := []string{
		"a", "a", "$", "$HOME", "${HOME}", "${", "}", policy.RepoRoot, "~", "*", "?", "[", "[!", "]", `\`, `"`, "'", "#", ",",
		" ", "\t", "\n", "\r", "\x1b", "\x7f", "\u0085", "\u00a0", "\u202e", "é", "\U0001f600", "\U000e0001", "\xff", ".a",
	}
	var name strings.Builder
	for range 1 + r.IntN(3) {
		name.WriteString(parts[r.IntN(len(parts))])
	}
	return name.String()
}

func TestEverySuggestedLineWorksWhenPasted(t *testing.T) {
	top, r := t.TempDir(), rand.New(rand.NewPCG(30, 1))
	home, repo := top+"/home", top+"/repo"
	require.NoError(t, os.MkdirAll(repo+"/.git", 0o700))
	t.Setenv("HOME", home)
	t.Chdir(repo)
	// judge returns what a rule with this line denies a plugin that runs in dir.
	judge := func(line, dir string, u Use) (*Denial, *Supervised) {
		if !strings.HasPrefix(line, "connect") {
			line += "\nconnect = []"
		}
		p, err := policy.Parse("policy.toml", []byte("version = 1\n[[plugin]]\nmatch = '*'\n"+line))
		require.NoError(t, err, "%q for %q", line, u.What)
		plugin := &Supervised{Dir: dir, Home: home, Layers: []Layer{NewLayer(p, p.Rules[0], dir)}}
		denied, _ := plugin.Judge(u)
		return denied, plugin
	}
	for range 3000 {
		unit := repo + "/live/" + oddName(r)
		dir := []string{unit, unit + policy.TerragruntCache + "a/b"}[r.IntN(2)]
		file := []string{dir, path.Dir(dir), unit, repo, repo + "/.git", home, top, "", "/srv"}[r.IntN(9)]
		for range 1 + r.IntN(2) {
			file += "/" + oddName(r)
		}
		u := []Use{
			reading(file), making(file, file), making(file, path.Dir(file)),
			{Kind: Write, What: file, Asked: file, Needs: file, Refused: true},
			{Kind: Connect, What: file, Refused: true}, {Kind: Connect, What: "@" + oddName(r), Refused: true},
		}[r.IntN(6)]
		u.Relative = r.IntN(2) == 0

		denied, _ := judge("", dir, u)
		line := denied.Line()
		require.Contains(t, finding.Printable(denied.Remedy()), line, "it is printed as it is")
		again, plugin := judge(line, dir, u)
		if denied.Key == "ignore" {
			require.Nil(t, again, "%s for %q in %q", line, u.What, dir)
		} else {
			require.True(t, plugin.Allows(plugin.Layers[0], u), "%s for %q in %q", line, u.What, dir)
		}
		for _, closed := range []Use{reading(home + "/.ssh/id"), making(repo+"/.git/hooks/a", repo+"/.git/hooks")} {
			require.False(t, plugin.Allows(plugin.Layers[0], closed), "%s opens %s", line, closed.What)
		}
	}
}

// "$NAME" in ignore would withhold the variable, and leave the path a denial.
func TestAHintIgnoresThePathThatAVariableHolds(t *testing.T) {
	t.Setenv("HOOK", "/made-up/.git/hooks/pre-push")
	u := making(os.Getenv("HOOK"), "/made-up/.git/hooks")
	under := func(line string) *Supervised {
		p, err := policy.Parse("policy.toml", []byte("version = 1\nignore = ['a']\n[[plugin]]\nmatch = '*'\n"+line))
		require.NoError(t, err)
		return &Supervised{Dir: "/srv/unit", Home: "/home/u", Layers: []Layer{NewLayer(p, p.Rules[0], "/srv/unit")}}
	}
	denied, _ := under("").Judge(u)
	require.Equal(t, `ignore = ["$HOOK/"]`, denied.Line())
	require.NotContains(t, denied.Remedy(), "extending", "only the top of the file has ignore")
	denied, _ = under(denied.Line()).Judge(u)
	require.Nil(t, denied)
}
