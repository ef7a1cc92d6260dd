package policy

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// parseOne parses a policy that has the lines top, and one rule with these keys.
func parseOne(top, keys string) (Policy, error) {
	return Parse("p.toml", []byte("version = 1\n"+top+"\n[[plugin]]\nmatch = '*'\n"+keys))
}

func ruleOf(t *testing.T, top, keys string) Rule {
	policy, err := parseOne(top, keys)
	require.NoError(t, err, keys)
	rule := policy.Rules[0]
	rule.Line, rule.Match = 0, nil
	return rule
}

func realTempDir(t *testing.T) string {
	dir, err := filepath.EvalSymlinks(t.TempDir())
	require.NoError(t, err)
	return dir
}

func TestARuleAddsToTheKeysAtTheTop(t *testing.T) {
	for keys, want := range map[string]Rule{
		"":                                {Denials: Stop, Ignore: []string{"A"}},
		"denials = 'Off'\nignore = ['B']": {Denials: Off, Ignore: []string{"A", "B"}},
		"confine = false":                 {Unconfined: true},
		"connect = []":                    {Denials: Stop, Ignore: []string{"A"}, HasConnect: true},
		"write = ['a']\ncreate = ['b/']": {
			Denials: Stop, Ignore: []string{"A"}, Write: []string{"a", "b"}, Create: []string{"b"},
		},
	} {
		want.Top.Ignores = min(1, len(want.Ignore))
		assert.Equal(t, want, ruleOf(t, "denials = 'stop'\nignore = ['A']", keys), keys)
	}
}

func TestABadValueOfANewKeyIsRefused(t *testing.T) {
	for keys, want := range map[string]string{
		"denials = 'warn'":                `p.toml:5: denials: "warn" is not "stop", "list" or "off"`,
		"denials = true":                  "denials: must be one value in quotes",
		"ignore = ['[']":                  "is malformed",
		"create = ['out/*']":              "has no wildcards",
		"create = ['a']\nconfine = false": "would limit nothing",
		"connect = []\nconfine = false":   "connect can't hold",
		"read = ['$1/a']":                 "write a variable as",
		"read = ['${}/a']":                "write a variable as",
		"read = ['${A:-/}']":              "write a variable as",
		"read = ['$?']":                   "write a variable as",
	} {
		_, err := parseOne("", keys)
		assert.ErrorContains(t, err, want, keys)
	}
}

func TestAnEntryOfEnvWithADollarIsTheName(t *testing.T) {
	t.Setenv("APP_MODE", "blue")
	rule := ruleOf(t, "", "env = ['$APP_MODE', ' ${STAGE} ', '$AWS_*']")
	assert.Equal(t, []string{"APP_MODE", "STAGE", "AWS_*"}, rule.Env)
	for _, entry := range []string{"$", "${}", "${A", "$$A", "A_$B", "${A:-b}x", "A|B", "{A}", "A\tB"} {
		_, err := parseOne("", "env = ['"+entry+"']")
		assert.ErrorContains(t, err, "p.toml:5: env: ", entry)
	}
	_, err := parseOne("", "set = { '$A' = 'b' }")
	assert.ErrorContains(t, err, "is not a variable's name")
}

func TestVariablesInPaths(t *testing.T) {
	dir := realTempDir(t)
	t.Chdir(dir)
	for name, value := range map[string]string{
		"HOME": "/no/home", "TOP": "/no/top/", "NAME": "x", "EMPTY": "", "ODD": "/no/$TOP*", "PWD": "/stale",
	} {
		t.Setenv(name, value)
	}
	for path, want := range map[string][]string{
		"$TOP/modules": {"/no/top/modules"}, "${TOP}${NAME}y": {"/no/top/xy"}, "~/$NAME": {"/no/home/x"},
		"$PWD/a": {dir + "/a"}, "$ODD": {"/no/$TOP*"}, "a$/b$": {"a$/b$"}, "$EMPTY/etc": nil, "$TOP/$NEVER_SET": nil,
	} {
		assert.Equal(t, want, ruleOf(t, "", "read = ['"+path+"']").Read, path)
	}
	assert.Equal(t, Rule{Denials: Stop, UnsetInFrom: "EMPTY"}, ruleOf(t, "", "from = '$EMPTY/mirror'"))
	assert.Equal(t, Rule{Denials: Stop, From: "/no/top"}, ruleOf(t, "", "create = ['$EMPTY']\nfrom = '$TOP'"))
	assert.Equal(t, Rule{Denials: Stop, HasConnect: true}, ruleOf(t, "", "connect = ['$EMPTY']"))
}

func TestALinkIsFollowedUnlessAPluginCouldHaveMadeIt(t *testing.T) {
	top := realTempDir(t)
	t.Setenv("TOP", top)
	require.NoError(t, os.MkdirAll(top+"/project/out", 0o700))
	require.NoError(t, os.WriteFile(top+"/project/main.tf", nil, 0o600))
	for link, target := range map[string]string{
		"project/out/link": "../../secret", "users": top + "/project/out/link", "alias": "project", "loop": "loop",
	} {
		require.NoError(t, os.Symlink(target, top+"/"+link))
	}
	for write, isFollowed := range map[string]bool{
		"other": true, "$TOP/other": true, "../other": true,
		"out": false, ".": false, "../project/out": false, "$TOP/project": false, "$TOP/alias/out": false,
	} {
		for _, path := range []string{"/project/out/link/key", "/users/key"} {
			// Any rule's plugin could have made it.
			rule := ruleOf(t, "", "read = ['$TOP"+path+"']\n[[plugin]]\nmatch = 'b'\nwrite = ['"+write+"']")
			assert.Equal(t, isFollowed, rule.Read[0] == top+"/secret/key", "%s, %s", write, path)
			assert.Equal(t, !isFollowed, rule.Read[0] == top+path, "%s, %s", write, path)
		}
	}
	assert.Equal(t, []string{top + "/loop"}, ruleOf(t, "", "read = ['$TOP/loop']").Read)
}
