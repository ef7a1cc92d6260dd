package draft

import (
	"cmp"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/internal/launch/hosts"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/denial"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/policy"
	"github.com/plugin-shim/plugin-shim/internal/sys/paths"
)

const workDir = "/made-up/repo/unit"

func provider(name string) string {
	return ".terraform/providers/registry.terraform.io/hashicorp/" + name + "/1.0.0/linux_amd64/terraform-provider-" + name
}

// used returns the uses of hashicorp/x in workDir, each of which is given as "KEY ENTRY".
func used(lines ...string) []denial.Denial { return usedIn(workDir, lines...) }

func usedIn(dir string, lines ...string) []denial.Denial {
	kinds := map[string]denial.Kind{"env": denial.Variable, "create": denial.Write, "ignore": denial.Write}
	uses := []denial.Denial{{Plugin: provider("x")}}
	for _, line := range lines {
		key, entry, _ := strings.Cut(line, " ")
		kind := cmp.Or(kinds[key], denial.Kind(key))
		use := denial.Denial{Plugin: provider("x"), Kind: kind, Key: key, Entry: entry, What: entry, Dir: dir}
		if kind == denial.Read || kind == denial.Write {
			use.What = paths.InDir(dir, entry)
		}
		uses = append(uses, use)
	}
	return uses
}

func added(t *testing.T, text string, uses []denial.Denial) string {
	t.Helper()
	draft, err := extend("policy.toml", text, uses)
	require.NoError(t, err, text)
	return draft.Text
}

func parsed(t *testing.T, text string) policy.Policy {
	t.Helper()
	policy, err := policy.Parse("policy.toml", []byte(text))
	require.NoError(t, err, text)
	return policy
}

func TestAPersonsFileIsAddedTo(t *testing.T) {
	const own = "[[plugin]]\nmatch = \"hashicorp/x\"\n"
	for name, c := range map[string]struct{ before, after string }{
		"no rule":      {"# end", "# end\n\n" + own + "read = [\"new\"]\nconnect = []\n"},
		"one line":     {own + "read = [\"a\"] # why\n", own + "read = [\"new\", \"a\"] # why\n"},
		"empty list":   {own + "read = [ ]", own + "read = [\"new\" ]"},
		"a set table":  {own + "[plugin.set]\nread = \"[\"\n", own + "read = [\"new\"]\n[plugin.set]\nread = \"[\"\n"},
		"allowed":      {own + "write = [\".\"]", own + "write = [\".\"]"},
		"ignored":      {own + "ignore = [\"*/new\"]", own + "ignore = [\"*/new\"]"},
		"not confined": {own + "confine = false", own + "confine = false"},
		"many lines": {
			own + "read = [ # why\n  \"a\", # a\n]\n",
			own + "read = [ # why\n  \"new\",\n  \"a\", # a\n]\n",
		},
		"shared": {
			"\n# all\n[[plugin]]\nset.A = \"1\"\nmatch = [\n  \"*\",\n]\nset.B = \"2\"\n",
			"\n[[plugin]]\nset.A = \"1\"\nmatch = \"hashicorp/x\"\nread = [\"new\"]\nset.B = \"2\"\n" +
				"\n# all\n[[plugin]]\nset.A = \"1\"\nmatch = [\n  \"*\",\n]\nset.B = \"2\"\n",
		},
	} {
		t.Run(name, func(t *testing.T) {
			require.Equal(t, "version = 1\n"+c.after, added(t, "version = 1\n"+c.before, used("read new")))
		})
	}
}

func TestFilesThatARuleNamesAreNotWidenedToTheirDirectory(t *testing.T) {
	const text = "version = 1\n[[plugin]]\nmatch = \"hashicorp/x\"\nread = [\"d/1\", \"d/2\", \"d/3\", \"d/4\"]\n"
	require.Equal(t, text, added(t, text, used("read d/1", "read d/2", "read d/3", "read d/4")))
}

// randomPolicy returns a valid policy in one of the many layouts that TOML allows.
func randomPolicy(r *rand.Rand) string {
	pick := func(choices ...string) string { return choices[r.IntN(len(choices))] }
	filler := func() string { return pick("", "", "\n", "# [[plugin]] read = [\n", "\n  # note\n\n") }
	text := pick("", "\ufeff") + filler() + "version = 1\n" + pick("", "denials = 'list'\n")
	for range r.IntN(4) {
		const both = "[\n  'hashicorp/x', # ]\n  'hashicorp/y',\n]"
		lines := []string{"match = " + pick(`"hashicorp/x"`, `"hashicorp/y"`, `'*'`, both, `["hashicorp/x"] # one`) + "\n"}
		for key, entry := range slices.All([]string{"A", "a[1]", "b#", "c", "a.test:1"}) {
			list := pick("", "[]", "[ ] # [", "[E]", "[ E, ]", "[\n  E, # why\n\n]", "[ # why\n]", "[E,\n# ]\nE]")
			if name := []string{"env", "read", "write", "create", "connect"}[key]; list != "" {
				list = strings.ReplaceAll(list, "E", `"`+entry+`"`)
				lines = append(lines, pick(name, "  "+name, `"`+name+`"`)+pick("=", " = ")+list+"\n"+filler())
			}
		}
		table := pick("", "", "[plugin.set]\nread = '['\n", "[plugin.set]\nA = '''\n[[plugin]]\n# text'''\n")
		if table == "" && r.IntN(2) == 0 {
			lines = append(lines, "set.A = '1'\n", "set.B = '''\n\n# text'''\n")
		}
		r.Shuffle(len(lines), func(i, j int) { lines[i], lines[j] = lines[j], lines[i] })
		text += filler() + pick("[[plugin]]\n", " [[ plugin ]] # rule\n") + strings.Join(lines, "") + table
	}
	return strings.ReplaceAll(strings.TrimSuffix(text+filler(), pick("", "\n")), "\n", pick("\n", "\r\n"))
}

func TestWhatWasThereStaysAndOnlyThatPluginGains(t *testing.T) {
	t.Setenv("HOME", "/made-up/home")
	r := rand.New(rand.NewPCG(1, 1))
	ruleFor := func(text, name string) policy.Rule {
		rule, _ := parsed(t, text).RuleFor(hosts.Identify(provider(name)))
		rule.Line = 0
		return rule
	}
	for range 1000 {
		before := randomPolicy(r)
		all := used("env TOKEN", "read in", "read \"q\"\n\x1b[2J\u202e\\", "write /made-up/file",
			"create out", "create .", "connect b.test:443")
		uses := slices.DeleteFunc(all, func(d denial.Denial) bool { return d.Kind != "" && r.IntN(2) == 0 })
		after := added(t, before, uses)
		both := before + "\nbecame\n" + after

		rest := after
		for _, char := range before {
			var found bool
			_, rest, found = strings.Cut(rest, string(char))
			require.True(t, found, "something is lost: %s", both)
		}
		was, now := ruleFor(before, "x"), ruleFor(after, "x")
		require.Equal(t, was.Set, now.Set, both)
		require.Subset(t, slices.Concat(now.Env, now.Read, now.Write, now.Connect),
			slices.Concat(was.Env, was.Read, was.Write, was.Connect), both)
		require.Equal(t, ruleFor(before, "y"), ruleFor(after, "y"), both)
		for _, use := range uses {
			require.True(t, settles(now, use), "it lacks %s: %s", use, both)
		}
		require.Equal(t, after, added(t, after, uses), "a second audit adds nothing")
		require.False(t, strings.ContainsAny(after, "\x1b\u202e"), both)
		if strings.Contains(before, "\r\n") {
			require.Equal(t, strings.Count(after, "\n"), strings.Count(after, "\r\n"), both)
		}
	}
}

func TestAnOddNameMatchesOnlyItsOwnPlugin(t *testing.T) {
	for _, name := range []string{"*", "[a-z]", `a"b\`, "a\x1b[2J\a\nb", "a,b", " a ", "[!b]", "a\xff"} {
		file := filepath.Join(t.TempDir(), "policy.toml")
		_, err := Write(file, []denial.Denial{{Plugin: "/bin/" + name}})
		require.NoError(t, err)
		require.NotContains(t, content(t, file), "\x1b")
		policy, err := policy.Load(file)
		require.NoError(t, err)
		require.True(t, policy.Rules[0].Matches(hosts.Identify(name)), name)
		require.False(t, policy.Rules[0].Matches(hosts.Identify("a")), name)
	}
}

func TestAGlobWithAClassIsAddedOnce(t *testing.T) {
	uses := used("env PG[A-Z]*")
	once := added(t, heading, uses)
	require.Contains(t, once, `env = ["PG[A-Z]*"]`)
	require.Equal(t, once, added(t, once, uses))
}
