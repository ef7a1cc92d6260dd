package e2e

import (
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
	"github.com/plugin-shim/plugin-shim/internal/sys/environ"
)

// summed returns what matches in the list with which a run ends.
func summed(pattern string, r harness.Result) []string {
	_, list, _ := strings.Cut(r.Stderr, "the policy denied")
	return matches(pattern, list)
}

func TestLostProxyAndTLSSettingsAreDenials(t *testing.T) {
	t.Parallel()
	b := harness.New(t, 150)
	b.Setenv("HTTP_PROXY=http://proxy.example.test", "GODEBUG=x509sha1=1")
	launch := func(denials, keys string) harness.Result {
		policy := watchingPolicy(b, "policy.toml", denials, "match = \"fake\"\n"+keys)
		return b.Run(fakeHost(b, flags("--policy", policy), harness.Fake(t))...)
	}
	listed := launch("list", "")
	require.Zero(t, listed.Status)
	require.Equal(t, []string{"variables HTTP_PROXY, GODEBUG"}, summed(`variables [^;]+`, listed))
	require.Regexp(t, "Unrecognized remote plugin message: .*fake was stopped, as .* denied the variables HTTP_PROXY",
		launch("stop", "").Text())
	for _, keys := range []string{
		`env = ["HTTP_PROXY", "GODEBUG"]`, `ignore = ["HTTP_PROXY", "GODEBUG"]`, `denials = "off"`,
		"offline = true\nwithhold = ['GODEBUG']",
	} {
		r := launch("stop", keys)
		assert.Zero(t, r.Status, keys)
		assert.Empty(t, r.Stderr, keys)
	}
}

func TestAPluginWithANetworkGetsTheCompanysCertificates(t *testing.T) {
	t.Parallel()
	b, tf := harness.NewAs(t, harness.Unprivileged(), 40), harness.NewTerraform(t)
	company := b.Mkdir(b.Root + "/company")
	b.Must(harness.Need(t, "openssl"), "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=company",
		"-keyout", company+"/key", "-out", company+"/ca.pem")
	b.Must("ln", "-s", "../ca.pem", b.Mkdir(company+"/hashed"))
	b.Must("openssl", "rehash", company+"/hashed")
	b.InitWith(tf, harness.LocalFile+`data "external" "d" { program = ["sh", "trust.sh"] }`, "local", "external")
	b.Write("trust.sh", `set -e; openssl verify "$GIT_SSL_CAINFO" >&2; cat "$NODE_EXTRA_CA_CERTS" >&2; echo {}`)
	b.Setenv("GIT_SSL_CAINFO="+company+"/ca.pem", "NODE_EXTRA_CA_CERTS="+company+"/ca.pem",
		"SSL_CERT_DIR=/etc/ssl/certs:"+company+"/hashed")
	rules := []string{"match = 'hashicorp/local'", "match = 'hashicorp/external'\nread = ['trust.sh']"}

	r := underDenials(b, "stop", rules, tf, "plan")
	require.Empty(t, r.Stderr)
	require.Contains(t, r.Stdout, "1 to add")

	b.Must(b.Shim(flags("--audit", b.Root+"/draft.toml"), tf, "plan")...)
	require.NotContains(t, b.Read(b.Root+"/draft.toml"), company, "the next machine has other paths")

	b.Setenv("NODE_EXTRA_CA_CERTS=" + company + "/key")
	require.Contains(t, underDenials(b, "stop", rules, tf, "plan").Text(), "denied reading "+company+"/key")
}

// setAsMachinesDo sets the names of real desktops and runners. The values don't matter.
func setAsMachinesDo(b *harness.Box) {
	files, _ := filepath.Glob(harness.Root() + "/internal/sandbox/policy/testdata/*.txt")
	require.NotEmpty(b.T, files)
	for _, file := range files {
		for _, name := range strings.Fields(regexp.MustCompile("#.*").ReplaceAllString(readFile(b.T, file), "")) {
			if !environ.Has(b.Env, name) && !strings.HasPrefix(name, "TF_") {
				b.Setenv(name + "=1")
			}
		}
	}
}

func TestTheREADMEsPolicyAsksNothingOnAnyMachine(t *testing.T) {
	t.Parallel()
	b := harness.New(t, 40)
	setAsMachinesDo(b)
	b.Setenv("AWS_PROFILE=prod", "DEPLOY_TIER=live")
	policy := b.Write("policy.toml", harness.CodeBlock(t, "README.md", "## The policy", "toml"))
	for _, name := range []string{"aws", "local", "random"} {
		r := b.Must(fakeHost(b, flags("--policy", policy), asProvider(b, "hashicorp/"+name, "1.0.0"))...)
		assert.Empty(t, r.Stderr, name)
	}
}

// loginsAndTargets are the names of those machines that a script's rule has to decide.
const loginsAndTargets = `withhold = ["*_TOKEN", "*_PASSWORD", "*_SECRET", "*_USER", "*_KEY_FILE", "CI_REPOSITORY_URL",
	"ACTIONS_ID_TOKEN_*", "SSH_AUTH_SOCK", "KRB5CCNAME", "KUBECONFIG", "DOCKER_HOST", "LIBVIRT_DEFAULT_URI",
	"TRIGGER_PAYLOAD", "DEPLOYMENT_BASEPATH", "PERFLOG_LOCATION_SETTING", "ARCHFLAGS", "OPAM*"]
`

func TestAHealthyRunIsSilent(t *testing.T) {
	t.Parallel()
	harness.EachUser(t, func(t *testing.T, uid int) {
		b, tf := harness.NewAs(t, uid, 150), harness.NewTerraform(t)
		setAsMachinesDo(b)
		b.Setenv("PATH=/usr/local/bin:/usr/bin:/bin", "EDITOR=vi", "USER=someone", "TERM=xterm", "LANG=C.UTF-8",
			"LC_ALL=C.UTF-8")
		harness.Need(t, "git")
		b.Write("scripts/answer.json", "{}")
		b.Must("sh", "-c", "cd scripts && git init -q && git add . &&\n"+
			"git -c user.name=a -c user.email=a@example.test commit -qm first")
		config := `resource "random_pet" "name" {}
resource "tls_private_key" "key" { algorithm = "ED25519" }
resource "local_file" "name" {
  filename = "out/deep/name"
  content  = random_pet.name.id
}
`
		for _, c := range []struct{ program, file, text string }{
			{"sh", "a.sh", `cd "$(dirname "$0")"; id -un >/dev/null; date >"$(mktemp)"
				sort answer.json | sed s/a/b/ | awk '{print}'`},
			{"bash", "b.sh", "cat <(echo) >/dev/stderr; cat <<EOF\n{\"user\": \"$USER\"}\nEOF"},
			{"busybox sh", "c.sh", "busybox ls -l scripts >&2; busybox cat scripts/answer.json"},
			{"python3", "d.py", "import json, os, ssl, subprocess, sys, tempfile, uuid, sibling\n" +
				"tempfile.TemporaryFile(); ssl.create_default_context(); subprocess.run(['true'])\n" +
				"json.dump(json.load(sys.stdin), sys.stdout)"},
			{"node", "e.js", `require("os").userInfo; require("crypto").randomUUID(); new Date().toString()
				console.log(JSON.stringify(require("./answer.json")))`},
			{"sh", "git.sh", "cd scripts; git rev-parse HEAD >&2 && git log -1 >&2 && git show HEAD:answer.json"},
			{"sh", "curl.sh", `curl -fsS "file://$PWD/scripts/answer.json"`},
		} {
			harness.Need(t, strings.Fields(c.program)[0])
			config += fmt.Sprintf("data \"external\" %q { program = split(\" \", \"%s %s\") }\n",
				strings.ReplaceAll(c.file, ".", "_"), c.program, b.Write("scripts/"+c.file, c.text))
		}
		b.Write("scripts/sibling.py", "")
		b.InitWith(tf, config, "external", "local", "random", "tls")
		r := underDenials(b, "stop", []string{
			loginsAndTargets + "match = \"hashicorp/external\"\nread = [\"scripts\"]",
			"match = \"hashicorp/local\"\ncreate = [\"out\"]",
			`match = ["hashicorp/random", "hashicorp/tls"]`,
		}, append([]string{tf}, apply...)...)
		require.Empty(t, r.Stderr)
		require.Contains(t, r.Stdout, "3 added")
	})
}

// The programs look for a server where there is none, which is when they read most of their settings.
func TestCommonProgramsNeedOnlyTheBase(t *testing.T) {
	t.Parallel()
	if harness.InOwnNetwork(t) {
		return
	}
	const java = `class A { public static void main(String[] a) throws Exception {
		java.util.logging.Logger.getGlobal().info("" + new java.util.Date()); javax.net.ssl.SSLContext.getDefault();
		java.net.ProxySelector.getDefault(); javax.crypto.Cipher.getMaxAllowedKeyLength("AES"); } }`
	harness.EachUser(t, func(t *testing.T, uid int) {
		if uid == harness.UserID {
			uid = nobody // ssh needs an account
		}
		b := harness.NewAs(t, uid, 40)
		b.Write("given/A.java", java)
		// Debian's psql takes its default port from a local server's settings, if there is one. For root, perl's getpwuid
		// also returns the password's hash.
		policy := withPolicy(b, "match = '*'\ndenials = 'list'\nread = ['given']\nconnect = ['127.0.0.1']\n"+
			"ignore = ['/etc/postgresql/*', '/etc/shadow']")
		for _, c := range []struct{ script, want string }{
			{"curl -V; curl -sS https://127.0.0.1:1", "connect to"},
			{`git init -q "$TMPDIR"; cd "$TMPDIR"; git status; git ls-remote https://127.0.0.1:1/x`, "connect to"},
			{"ssh -V; ssh -G example.test -F /etc/ssh/ssh_config", "port 22"},
			{`openssl req -x509 -newkey ed25519 -nodes -keyout "$TMPDIR/key" -subj /CN=a`, "END CERTIFICATE"},
			{"jq -n '0 | localtime'", "1970"},
			{`python3 -c 'import mimetypes, platform, ssl; mimetypes.init(); ssl.create_default_context()
print(platform.platform())'`, "Linux"},
			{`perl -MPOSIX -MNet::Config -MJSON::PP -e 'print scalar(localtime(0)), getpwuid($<), "\n"'`, "1970"},
			{`node -e 'os.cpus(); os.userInfo(); tls.rootCertificates; console.log(new Date(0))'`, "1970"},
			{"java -version; java -cp given given/A.java", "INFO"},
			{"psql -V; psql -h 127.0.0.1 -p 1", "Connection refused"},
		} {
			harness.Need(t, strings.Fields(c.script)[0])
			r := b.Must(fakeHost(b, policy, "-log", "log", harness.Fake(t), "script", c.script)...)
			assert.Empty(t, r.Stderr, c.script)
			assert.Contains(t, b.Read("log"), c.want, c.script)
		}
	})
}

const nobody = 65534

// Nothing tells Python's search for modules from a script's own listing, and any directory there can be imported.
func TestPythonsSearchForModulesIsADenialOutsideTheWorkingDirectory(t *testing.T) {
	t.Parallel()
	b := harness.New(t, 40)
	harness.Need(t, "/usr/bin/python3")
	b.Write("alone/script.py", "import json")
	b.Write("ignored/script.py", "import json")
	b.Mkdir("empty")
	policy := withPolicy(b, "match = '*'\ndenials = 'list'\nread = ['alone/script.py', 'ignored/script.py']\n"+
		"ignore = ['ignored']")
	for arguments, denied := range map[string]string{
		"-c 'import json'": b.Path("empty"), "../alone/script.py": b.Path("alone"),
		"-I -c 'import json'": "", "../ignored/script.py": "",
		`-I -c 'import glob; glob.glob("*")'`: b.Path("empty"),
		`-I -c 'import os; os.listdir("..")'`: "",
		`-c 'import os; list(os.walk("."))'`:  b.Path("empty"), // no import has searched yet
	} {
		script := "cd empty; /usr/bin/python3 " + arguments
		r := b.Must(fakeHost(b, policy, "-log", "log", harness.Fake(t), "script", script)...)
		listed := strings.Join(summed(`reading [^;]+`, r), "")
		require.Equal(t, denied, strings.TrimPrefix(listed, "reading "), arguments)
	}
}
