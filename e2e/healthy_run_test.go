package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
	"github.com/plugin-shim/plugin-shim/internal/launch/plugins"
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
	require.Equal(t, []string{"variable HTTP_PROXY", "variable GODEBUG"}, summed(`variable \w+`, listed))
	require.Regexp(t, "Unrecognized remote plugin message: .*fake was stopped, as .* denied the variable HTTP_PROXY",
		launch("stop", "").Text())
	for _, keys := range []string{
		`env = ["HTTP_PROXY", "GODEBUG"]`, `ignore = ["HTTP_PROXY", "GODEBUG"]`, "offline = true", `denials = "off"`,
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

// machines has what each kind of machine sets, whatever the job is. The values don't matter.
var machines = map[string]string{
	"a desktop": `COLORTERM DBUS_SESSION_BUS_ADDRESS DESKTOP_SESSION DISPLAY EDITOR GDMSESSION GIT_ASKPASS
		GNOME_DESKTOP_SESSION_ID GNOME_SHELL_SESSION_MODE GNOME_TERMINAL_SCREEN GOPATH GPG_TTY GTK_MODULES HISTSIZE
		HOMEBREW_PREFIX HOSTNAME INVOCATION_ID JAVA_HOME JOURNAL_STREAM LESS LESSOPEN LOGNAME LS_COLORS MAIL MANPATH
		NO_COLOR NVM_DIR OLDPWD PAGER PWD PYENV_ROOT QT_ACCESSIBILITY QT_IM_MODULE SESSION_MANAGER SHELL SHLVL
		SSH_AGENT_PID SSH_AUTH_SOCK SYSTEMD_EXEC_PID TERM TERM_PROGRAM TF_PLUGIN_CACHE_MAY_BREAK_DEPENDENCY_LOCK_FILE TMUX
		USER USERNAME VTE_VERSION WAYLAND_DISPLAY XAUTHORITY XDG_CONFIG_DIRS XDG_CURRENT_DESKTOP XDG_DATA_DIRS
		XDG_MENU_PREFIX XDG_RUNTIME_DIR XDG_SESSION_CLASS XDG_SESSION_TYPE XMODIFIERS`,
	"a GitHub runner": `ACCEPT_EULA ACTIONS_RUNNER_ACTION_ARCHIVE_CACHE AGENT_TOOLSDIRECTORY ANDROID_HOME ANDROID_NDK
		ANDROID_SDK_ROOT ANT_HOME AZURE_EXTENSION_DIR BOOTSTRAP_HASKELL_NONINTERACTIVE CHROME_BIN CHROMEWEBDRIVER CI CONDA
		DEBIAN_FRONTEND DOTNET_NOLOGO EDGEWEBDRIVER ENABLE_RUNNER_TRACING GECKOWEBDRIVER GHCUP_INSTALL_BASE_PREFIX
		GITHUB_ACTION GITHUB_ACTIONS GITHUB_ACTION_REF GITHUB_ACTION_REPOSITORY GITHUB_ACTOR GITHUB_ACTOR_ID
		GITHUB_API_URL GITHUB_BASE_REF GITHUB_ENV GITHUB_EVENT_NAME GITHUB_EVENT_PATH GITHUB_GRAPHQL_URL GITHUB_HEAD_REF
		GITHUB_JOB GITHUB_OUTPUT GITHUB_PATH GITHUB_REF GITHUB_REF_NAME GITHUB_REF_PROTECTED GITHUB_REF_TYPE
		GITHUB_REPOSITORY GITHUB_REPOSITORY_ID GITHUB_REPOSITORY_OWNER GITHUB_RETENTION_DAYS GITHUB_RUN_ATTEMPT
		GITHUB_RUN_ID GITHUB_RUN_NUMBER GITHUB_SERVER_URL GITHUB_SHA GITHUB_STATE GITHUB_STEP_SUMMARY
		GITHUB_TRIGGERING_ACTOR GITHUB_WORKFLOW GITHUB_WORKFLOW_REF GITHUB_WORKSPACE GOROOT_1_24_X64 GRADLE_HOME
		HOMEBREW_NO_AUTO_UPDATE ImageOS ImageVersion INVOCATION_ID JAVA_HOME JAVA_HOME_17_X64 JOURNAL_STREAM LOGNAME
		MEMORY_PRESSURE_WATCH NVM_DIR PIPX_BIN_DIR PIPX_HOME POWERSHELL_DISTRIBUTION_CHANNEL RUNNER_ARCH
		RUNNER_ENVIRONMENT RUNNER_NAME RUNNER_OS RUNNER_TEMP RUNNER_TOOL_CACHE RUNNER_TRACKING_ID RUNNER_WORKSPACE
		SELENIUM_JAR_PATH SGX_AESM_ADDR SWIFT_PATH SYSTEMD_EXEC_PID TERRAFORM_CLI_PATH TF_IN_AUTOMATION USER
		VCPKG_INSTALLATION_ROOT XDG_CONFIG_HOME XDG_RUNTIME_DIR`,
	"a GitLab runner": `CI CI_API_GRAPHQL_URL CI_API_V4_URL CI_BUILDS_DIR CI_COMMIT_AUTHOR CI_COMMIT_BRANCH
		CI_COMMIT_MESSAGE CI_COMMIT_REF_NAME CI_COMMIT_SHA CI_CONCURRENT_ID CI_CONFIG_PATH CI_DEFAULT_BRANCH
		CI_DEPENDENCY_PROXY_PASSWORD CI_DEPENDENCY_PROXY_SERVER CI_DISPOSABLE_ENVIRONMENT CI_JOB_ID CI_JOB_IMAGE
		CI_JOB_NAME CI_JOB_STAGE CI_JOB_TOKEN CI_JOB_URL CI_NODE_TOTAL CI_PAGES_URL CI_PIPELINE_ID CI_PIPELINE_SOURCE
		CI_PROJECT_DIR CI_PROJECT_ID CI_PROJECT_NAME CI_PROJECT_PATH CI_PROJECT_URL CI_REGISTRY CI_REGISTRY_PASSWORD
		CI_REGISTRY_USER CI_REPOSITORY_URL CI_RUNNER_ID CI_RUNNER_TAGS CI_SERVER CI_SERVER_HOST CI_SERVER_TLS_CA_FILE
		CI_SERVER_URL DOCKER_DRIVER DOCKER_TLS_CERTDIR FF_NETWORK_PER_BUILD FF_USE_FASTZIP FF_USE_NEW_SHELL_ESCAPE
		GITLAB_CI GITLAB_ENV GITLAB_FEATURES GITLAB_USER_EMAIL GITLAB_USER_ID GITLAB_USER_LOGIN GITLAB_USER_NAME
		GIT_DEPTH GIT_SSL_CAINFO GIT_STRATEGY HOSTNAME KUBERNETES_PORT KUBERNETES_PORT_443_TCP OLDPWD PWD
		RUNNER_TEMP_PROJECT_DIR SHLVL TF_IN_AUTOMATION`,
}

// setAll sets the variables of a machine.
func setAll(b *harness.Box, names string) {
	for name := range strings.FieldsSeq(names) {
		b.Setenv(name + "=1")
	}
}

// Real providers start under their own names and under others, so that each row of the table is tried, and the
// search of a large program.
func TestNoMachinesOwnVariablesAreDenials(t *testing.T) {
	t.Parallel()
	files := map[string]string{}
	for _, name := range strings.Fields(`aws azurerm azuread datadog docker github google helm kubernetes openstack
		postgresql tfe vault ssh git`) {
		files[name] = harness.Fake(t)
	}
	for _, spec := range []string{"kubernetes=3.1.0", "postgresql=1.26.0", "vault=5.9.0"} {
		found, _ := filepath.Glob(harness.Tool(t, "terraform-provider-"+spec) + "/plugins/*/*/*/*/*/terraform-provider-*")
		files["like-"+spec[:strings.Index(spec, "=")]] = found[0]
	}
	for machine, names := range machines {
		b := harness.New(t, 40)
		setAll(b, names)
		b.Setenv("TF_APPEND_USER_AGENT=made-up", "TF_CLI_CONFIG_FILE=") // the box's own is for tfe
		policy := b.Write("policy.toml", "version = 1\ndenials = 'stop'\n[[plugin]]\nmatch = '*'\noffline = true")
		for name, file := range files {
			plugin := b.Path("terraform-provider-" + name)
			require.NoError(t, os.Symlink(file, plugin))
			argv := []string{"env", plugins.TrialEnv[0], "PLUGIN_PROTOCOL_VERSIONS=5,6"}
			p := b.Start(append(argv, harness.Shim(t), "wrap", "--policy", policy, plugin)...)
			assert.Contains(t, p.Line(), "|unix|", "%s on %s", name, machine)
			require.NoError(t, p.Process.Signal(syscall.SIGTERM))
			p.Status()
		}
	}
}

func TestAHealthyRunIsSilent(t *testing.T) {
	t.Parallel()
	harness.EachUser(t, func(t *testing.T, uid int) {
		b, tf := harness.NewAs(t, uid, 150), harness.NewTerraform(t)
		for _, names := range machines {
			setAll(b, names)
		}
		b.Setenv("PATH=/usr/local/bin:/usr/bin:/bin", "EDITOR=vi", "USER=someone", "TERM=xterm", "LANG=C.UTF-8")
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
			"match = \"hashicorp/external\"\nread = [\"scripts\"]", "match = \"hashicorp/local\"\ncreate = [\"out\"]",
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
		// Debian's psql takes its default port from a local server's settings, if there is one.
		policy := withPolicy(b, "match = '*'\ndenials = 'list'\nread = ['given']\nconnect = ['127.0.0.1']\n"+
			"ignore = ['/etc/postgresql/*']")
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

func TestPythonsSearchForModulesIsADenialOnlyWhereItWouldFindOne(t *testing.T) {
	t.Parallel()
	b := harness.New(t, 40)
	harness.Need(t, "/usr/bin/python3")
	b.Write("alone/script.py", "import json")
	b.Write("alone/modules/network/main.tf", "")
	b.Write("package/script.py", "import json")
	b.Write("package/settings/live/stage.py", "")
	b.Mkdir("empty")
	b.Write("shared/script.py", "import json")
	b.Write("shared/helper.py", "")
	policy := withPolicy(b, "match = '*'\ndenials = 'list'\nread = ['alone/script.py', 'shared/script.py',"+
		"'package/script.py']")
	for arguments, denied := range map[string]string{
		"-c 'import json'": "", "../alone/script.py": "", "../shared/script.py": b.Path("shared"),
		"../package/script.py":               b.Path("package"),
		`-c 'import glob; glob.glob("*")'`:   b.Path("empty"),
		`-c 'import os; list(os.walk("."))'`: b.Path("empty"), // no import has searched yet
	} {
		script := "cd empty; /usr/bin/python3 " + arguments
		r := b.Must(fakeHost(b, policy, "-log", "log", harness.Fake(t), "script", script)...)
		listed := strings.Join(summed(`reading [^;]+`, r), "")
		require.Equal(t, denied, strings.TrimPrefix(listed, "reading "), arguments)
	}
}
