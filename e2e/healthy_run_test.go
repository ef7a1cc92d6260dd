package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

func TestLostProxyAndCertificateSettingsAreDenials(t *testing.T) {
	t.Parallel()
	b := harness.New(t, 150)
	b.Setenv("HTTP_PROXY=http://proxy.example.test", "SSL_CERT_FILE=/etc/ssl/cert.pem", "GODEBUG=x509sha1=1")
	launch := func(denials, keys string) harness.Result {
		return b.Run(fakeHost(b, flags("--policy", watchingPolicy(b, "policy.toml", denials, "match = \"fake\"\n"+keys)), harness.Fake(t))...)
	}
	listed := launch("list", "")
	require.Zero(t, listed.Status)
	require.Equal(t, []string{"variable HTTP_PROXY", "variable SSL_CERT_FILE", "variable GODEBUG"}, matches(`variable \w+`, listed.Stderr))
	require.Regexp(t, "Unrecognized remote plugin message: .*fake was stopped, as its policy denied the variable HTTP_PROXY", launch("stop", "").Text())
	for _, keys := range []string{`env = ["HTTP_PROXY", "SSL_*", "GODEBUG"]`, `ignore = ["HTTP_PROXY", "SSL_*", "GODEBUG"]`, "offline = true", `denials = "off"`} {
		r := launch("stop", keys)
		assert.Zero(t, r.Status, keys)
		assert.Empty(t, r.Stderr, keys)
	}
}

func TestAHealthyRunIsSilent(t *testing.T) {
	t.Parallel()
	harness.EachUser(t, func(t *testing.T, uid int) {
		b, tf := harness.NewAs(t, uid, 150), harness.NewTerraform(t)
		b.Setenv("PATH=/usr/local/bin:/usr/bin:/bin", "CI=true", "EDITOR=vi", "USER=someone", "TERM=xterm", "LANG=C.UTF-8")
		b.Write("scripts/answer.json", "{}")
		b.Must("sh", "-c", "git init -q scripts && git -C scripts add . && git -C scripts -c user.name=a -c user.email=a@example.test commit -qm first")
		config := `resource "random_pet" "name" {}
resource "tls_private_key" "key" { algorithm = "ED25519" }
resource "local_file" "name" {
  filename = "out/deep/name"
  content  = random_pet.name.id
}
`
		for _, c := range []struct{ program, file, text string }{
			{"sh", "a.sh", `cd "$(dirname "$0")"; id -un >/dev/null; date >"$(mktemp)"; sort answer.json | sed s/a/b/ | awk '{print}'`},
			{"bash", "b.sh", "cat <(echo) >/dev/stderr; cat <<EOF\n{\"user\": \"$USER\"}\nEOF"},
			{"busybox sh", "c.sh", "busybox ls -l scripts >&2; busybox cat scripts/answer.json"},
			{"python3", "d.py", "import json, os, ssl, subprocess, sys, tempfile, uuid, sibling\ntempfile.TemporaryFile(); ssl.create_default_context(); subprocess.run(['true'])\njson.dump(json.load(sys.stdin), sys.stdout)"},
			{"node", "e.js", `require("os").userInfo; require("crypto").randomUUID(); new Date().toString(); console.log(JSON.stringify(require("./answer.json")))`},
			{"sh", "git.sh", "cd scripts; git rev-parse HEAD >&2 && git log -1 >&2 && git show HEAD:answer.json"},
			{"sh", "curl.sh", `curl -fsS "file://$PWD/scripts/answer.json"`},
		} {
			harness.Need(t, strings.Fields(c.program)[0])
			config += fmt.Sprintf("data \"external\" %q { program = split(\" \", \"%s %s\") }\n", strings.ReplaceAll(c.file, ".", "_"), c.program, b.Write("scripts/"+c.file, c.text))
		}
		b.Write("scripts/sibling.py", "")
		b.InitWith(tf, config, "external", "local", "random", "tls")
		r := underDenials(b, "stop", []string{
			"match = \"hashicorp/external\"\nread = [\"scripts\"]", "match = \"hashicorp/local\"\ncreate = [\"out\"]", `match = ["hashicorp/random", "hashicorp/tls"]`,
		}, append([]string{tf}, apply...)...)
		require.Empty(t, r.Stderr)
		require.Contains(t, r.Stdout, "3 added")
	})
}

func TestPythonsSearchForModulesIsADenialOnlyWhereItWouldFindOne(t *testing.T) {
	t.Parallel()
	b := harness.New(t, 40)
	b.Write("alone/script.py", "import json")
	b.Write("shared/script.py", "import json")
	b.Write("shared/helper.py", "")
	policy := withPolicy(b, "match = \"*\"\ndenials = \"list\"\nread = [\"alone/script.py\", \"shared/script.py\"]")
	for arguments, denied := range map[string]string{
		"-c 'import json'": "", "alone/script.py": "", "shared/script.py": b.Path("shared"), `-c 'import glob; glob.glob("*")'`: b.Dir,
		`-c 'import os; list(os.walk("."))'`: b.Dir, // no import has searched yet
	} {
		r := b.Must(fakeHost(b, policy, "-log", "log", harness.Fake(t), "script", "/usr/bin/python3 "+arguments)...)
		require.Equal(t, denied, strings.TrimPrefix(strings.Join(matches(`reading [^;]+`, r.Stderr), ""), "reading "), arguments)
	}
}
