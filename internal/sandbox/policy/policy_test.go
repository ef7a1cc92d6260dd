package policy

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/internal/launch/hosts"
	"github.com/plugin-shim/plugin-shim/internal/sys/wire"
)

const version1 = `version = 1

[[plugin]]
match = "hashicorp/aws"
env = ["AWS_*"]
set = { HTTPS_PROXY = "http://proxy.internal:3128" }
read = ["~/.aws"]
from = "/opt/mirror"

[[plugin]]
match = ["hashicorp/local", "hashicorp/random"]
write = ["."]
offline = true

[[plugin]]
match = "*"
confine = false
`

var version1Rules = []Rule{
	{
		Line: 3, Match: []Pattern{"hashicorp/aws"}, Env: []string{"AWS_*"}, Read: []string{"/home/u/.aws"},
		Set: []string{"HTTPS_PROXY=http://proxy.internal:3128"}, From: "/opt/mirror", Denials: Stop,
	},
	{
		Line: 10, Match: []Pattern{"hashicorp/local", "hashicorp/random"},
		Write: []string{"."}, Offline: true, Denials: Stop,
	},
	{Line: 15, Match: []Pattern{"*"}, Unconfined: true},
}

// Users store policies. The text of this one must never need to change.
func TestPolicyFormatVersion1(t *testing.T) {
	t.Setenv("HOME", "/home/u")
	loosely := strings.NewReplacer(`.aws"`, `.aws/"`, `"hashicorp/aws"`, `" hashicorp/aws "`, `"."`, `"./"`)
	for name, text := range map[string]string{
		"as it is":          version1,
		"CRLF":              strings.ReplaceAll(version1, "\n", "\r\n"),
		"trailing spaces":   strings.ReplaceAll(version1, "\n", " \t\n"),
		"a byte order mark": "\ufeff" + version1,
		"no last newline":   strings.TrimSpace(version1),
		"slashes and space": loosely.Replace(version1),
	} {
		policy, err := parsePolicy("p.toml", []byte(text))
		require.NoError(t, err, name)
		require.Equal(t, version1Rules, policy.Rules, name)
	}
}

func TestABadPolicyGivesItsLineAndCause(t *testing.T) {
	change := func(old, replacement string) string { return strings.Replace(version1, old, replacement, 1) }
	for text, want := range map[string]string{
		"":                                                     "p.toml: the version is missing",
		change("= 1", "= 2\nnew = true"):                       "p.toml:1: version 2 needs a later shim",
		change("= 1", `= "1"`):                                 "p.toml:1: version must be the number 1",
		change("[[plugin]]", "[[plugins]]"):                    `p.toml:3: unknown key "plugins"`,
		"version = 1\n[plugin]\nmatch = 'a'":                   "p.toml:2: plugin must be a list of tables",
		change("env", "Env"):                                   `p.toml:5: unknown key "Env"`,
		change("write", "wirte"):                               `p.toml:12: unknown key "wirte"`,
		change(`["AWS_*"]`, `"AWS_*"`):                         "p.toml:5: env: must be a list of strings",
		change("AWS_*", "AWS_["):                               "p.toml:5: env: \"AWS_[\" is not",
		change("true", `"yes"`):                                "p.toml:13: offline: must be true or false",
		change(`"hashicorp/aws"`, `"[a"`):                      `p.toml:4: match: the pattern "[a" is malformed`,
		change(`match = "*"`, ""):                              "p.toml:15: the rule matches nothing",
		change("HTTPS_PROXY", "TMPDIR"):                        "p.toml:6: set: TMPDIR is set by shim",
		change("~/.aws", "~root/.aws"):                         `p.toml:7: read: "~root/.aws" is not expanded`,
		change(`"*"`, "\"*\"\nread = ['/']"):                   "p.toml:18: confine = false keeps every",
		change(`"hashicorp/aws"`, `hashicorp`):                 "p.toml:4: not valid TOML",
		change("hashicorp/aws", "a/aws,a/tls"):                 `p.toml:4: match: the pattern "a/aws,a/tls" has a comma`,
		change("hashicorp/aws", "hashicorp/aws/5.0"):           `p.toml:4: match: the pattern "hashicorp/aws/5.0" is neither`,
		change("hashicorp/aws", "hashicorp / aws"):             "p.toml:4: match: the pattern \"hashicorp / aws\" is neither",
		change("AWS_*", "!AWS_*"):                              "p.toml:5: env: \"!AWS_*\" is not",
		change("~/.aws", "/home/${USER/.aws"):                  `p.toml:7: read: "/home/${USER/.aws" is not expanded`,
		change(`"hashicorp/aws"`, "“hashicorp/aws”"):           "p.toml:4: not valid TOML: the character '“' (U+201C)",
		change(`match = "*"`, "match\u00a0= '*'"):              "(U+00A0)",
		"\xff\xfev\x00e\x00":                                   "p.toml: it is not UTF-8",
		change("offline", "write = []\noffline"):               "not valid TOML: key write is already defined",
		version1 + "[plugin.set]\nA = 1":                       "p.toml:18: set: the value of A must be text",
		"version = 1\nplugin = [{ macth = 'a' }]":              `p.toml: unknown key "macth"`,
		change("[[plugin]]", "[[Plugin]]"):                     `p.toml:3: unknown key "Plugin"`,
		"version = 1\nplugin = [{ match = 'a', Match = 'b' }]": `unknown key "Match"`,
		"version = 1\nplugin = ['a']":                          "p.toml:2: plugin must be a list of tables",
		change(`"hashicorp/aws"`, "1"):                         "p.toml:4: match: must be a list of strings",
		change(`"AWS_*"`, "1"):                                 "p.toml:5: env: must be a list of strings",
		change(`"/opt/mirror"`, "[]"):                          "p.toml:8: from: must be one value in quotes",
		change(`"/opt/mirror"`, "''"):                          `p.toml:8: from: "" is not a path`,
		version1 + "set = 'a'":                                 "p.toml:18: set: must be a table",
		version1 + "[plugin.read]":                             "p.toml:18: read: must be a list",
		version1 + "[[plugin.read]]":                           "p.toml:18: read: must be a list",
		version1 + "[plugin.offline]":                          "p.toml:18: offline: must be true",
		version1 + "read.a = 'b'":                              "p.toml:18: read: must be a list",
		version1 + "[plugin.set.A]":                            "p.toml:18: set: the value of A must be text",
	} {
		_, err := parsePolicy("p.toml", []byte(text))
		assert.ErrorContains(t, err, want)
	}
}

func TestAPolicyOverTheLimitIsRefused(t *testing.T) {
	_, err := Load("/dev/zero")
	require.ErrorContains(t, err, "larger than 1 MiB")
	file := t.TempDir() + "/p.toml"
	require.NoError(t, os.WriteFile(file, []byte(version1+strings.Repeat("#", MaxSize-len(version1))), 0o600))
	_, err = Load(file)
	require.NoError(t, err)
}

// crowded has policies with n keys, in each place where TOML can have them.
func crowded(n int) map[string]string {
	repeat := func(format string) string {
		var text strings.Builder
		for i := range n {
			fmt.Fprintf(&text, format, strconv.FormatInt(int64(i), 36))
		}
		return text.String()
	}
	const top, rule = "version = 1\n", "version = 1\n[[plugin]]\nmatch = 'a'\n"
	return map[string]string{
		"at the top":      top + repeat("k%s=1\n"),
		"in a rule":       rule + repeat("k%s=1\n"),
		"tables":          top + repeat("[k%s]\n"),
		"between rules":   top + repeat("[k%s]\n[[plugin]]\n"),
		"dotted":          top + repeat("k%s.") + "k=1",
		"inline":          rule + "k = {" + repeat("k%s=1,") + "k=1}",
		"an inline rule":  top + "plugin = [{" + repeat("k%s=1,") + "k=1}]",
		"one inline rule": top + "plugin = {" + repeat("k%s=1,") + "k=1}",
		"in a list":       top + "k = [" + repeat("{},%.0s") + "]",
	}
}

func TestTooManyKeysAreRefusedBeforeTheyAreCompared(t *testing.T) {
	for name, text := range crowded(100_000) {
		_, err := parsePolicy("p.toml", []byte(text))
		require.Regexp(t, `^p.toml:\d+: there are too many keys`, err, name)
	}
	for _, text := range []string{
		strings.Repeat("[[plugin]]\nmatch = 'a'\n[plugin.set]\nA = ''\n", 5*maxKeys),
		"plugin = [" + strings.Repeat("{ match = 'a' },", 5*maxKeys) + "]",
		"[[plugin]]\nmatch = 'a'\nread = [" + strings.Repeat("'a',", 5*maxKeys) + "]",
	} {
		_, err := parsePolicy("p.toml", []byte("version = 1\n"+text))
		require.NoError(t, err, "many rules, and long lists, are no fault")
	}
}

func BenchmarkRefusingTooManyKeys(b *testing.B) {
	texts := crowded(100_000)
	texts["many full rules"] = strings.Repeat(strings.TrimPrefix(crowded(maxKeys - 1)["in a rule"], "version = 1"), 170)
	for name, text := range texts {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				_, err := parsePolicy("p.toml", []byte(text))
				require.Error(b, err)
			}
		})
	}
}

func TestCovers(t *testing.T) {
	for pair, want := range map[[2]Pattern]bool{
		{"*", "hashicorp/aws"}: true, {"hashicorp/*", "HashiCorp/aws"}: true, {"*-aws", "*/aws"}: true,
		{"hashicorp/aws", "registry.terraform.io/hashicorp/aws"}: true, {"hashicorp/[ab]*", "HashiCorp/[ab]*"}: true,
		{"hashicorp/a?s", "hashicorp/a*s"}: false, {"hashicorp/aws", "*"}: false,
		{"hashicorp/aws", "terraform-provider-aws"}: false, {"registry.terraform.io/*/*", "hashicorp/aws"}: false,
	} {
		require.Equal(t, want, pair[0].Covers(pair[1]), pair)
	}
}

func FuzzPolicy(f *testing.F) {
	f.Add([]byte(version1))
	f.Add([]byte("version = 1\n'plugin' = [{match = 'a', set.b = ''}]\n[x.y]\n\"\" = 1"))
	f.Fuzz(func(t *testing.T, text []byte) {
		policy, err := parsePolicy("p.toml", text)
		if err != nil {
			require.True(t, strings.HasPrefix(err.Error(), "p.toml:"), err)
			return
		}
		carried, err := wire.Decode[Policy](wire.Encode(policy))
		require.NoError(t, err)
		require.Equal(t, policy, carried)
	})
}

func TestPatterns(t *testing.T) {
	plugin := func(registry, namespace string) hosts.PluginID {
		return hosts.Identify(registry + "/" + namespace + "/aws/5.0.0/linux_amd64/terraform-provider-aws_v5.0.0_x5")
	}
	plugins := []hosts.PluginID{
		plugin("registry.terraform.io", "hashicorp"), plugin("registry.opentofu.org", "hashicorp"),
		plugin("registry.terraform.io", "acme"), plugin("example.com", "hashicorp"),
		hosts.Identify("/dev/terraform-provider-aws"), hosts.Identify("terraform-provider-awscc_v1.0.0"),
	}
	for text, want := range map[string]string{
		"HashiCorp/AWS": "xx....", " hashicorp/* ": "xx....", "*/aws": "xxx...", "example.com/*/*": "...x..",
		"hashicorp/aws/": "xx....", "registry.terraform.io/hashicorp/aws": "x.....",
		"terraform-provider-aws": "xxxxx.", "terraform-provider-aws*": "xxxxxx",
		"*_v5.0.0_x5": "xxxx..", "*-[!a]ws": "......", "aws": "......", "*": "xxxxxx",
	} {
		pattern, err := ParsePattern(text)
		require.NoError(t, err)
		for i, p := range plugins {
			require.Equal(t, want[i] == 'x', pattern.Matches(p), "%s, %v", text, p)
		}
	}
	for _, text := range []string{"", "[", "a/[", "hashicorp/", "/aws", "a/b/c/d", "./terraform-provider-aws"} {
		_, err := ParsePattern(text)
		require.Error(t, err, text)
	}
}
