package e2e

import (
	"encoding/pem"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

// withPolicy writes a policy with one rule for each argument, and returns its flag.
func withPolicy(b *harness.Box, rules ...string) []string {
	return flags("--policy",
		b.Write(b.Root+"/policy.toml", "version = 1\n[[plugin]]\n"+strings.Join(rules, "\n[[plugin]]\n")+"\n"))
}

// eachSetting runs a test as each user, with user namespaces and without.
func eachSetting(t *testing.T, test func(t *testing.T, b *harness.Box, prefix []string)) {
	harness.EachUser(t, func(t *testing.T, uid int) {
		for _, prefix := range [][]string{nil, denying(t, "userns")} {
			test(t, harness.NewAs(t, uid, 150), prefix)
		}
	})
}

func TestAProviderGetsWhatItsRuleGivesAndFindsNoOtherRoute(t *testing.T) {
	t.Parallel()
	eachSetting(t, func(t *testing.T, b *harness.Box, prefix []string) {
		tf, home := harness.NewTerraform(t), b.Root+"/home"
		secret := b.Write(home+"/.ssh/key", "made-up-secret")
		b.Write(home+"/.cloud/config", "given file")
		b.Mkdir("out")
		b.Setenv("CLOUD_KEY=given variable", "OTHER_KEY=made-up-secret", "LC_TIME=C")
		agent, err := net.Listen("unix", b.Root+"/agent")
		require.NoError(t, err)
		t.Cleanup(func() { _ = agent.Close() })
		require.NoError(t, os.Chmod(b.Root+"/agent", 0o777))
		_, neighbour := b.Wrap(nil)
		b.Write(neighbour.Tmp+"/token", "made-up-secret")

		routes := []string{
			"cat " + secret, "ls " + home + "/.ssh", "ln " + secret + " out/link",
			"ln -s " + secret + " out/soft && cat out/soft", "mv " + secret + " out/",
			"echo >" + home + "/.cloud/config", "touch planted", "cat /etc/shadow", "cat main.tf", "ls /tmp", "ls /dev/shm",
			"cat <&7", "cat /proc/$PPID/fd/7",
			"cat /proc/self/root" + secret, "cat " + neighbour.Tmp + "/token", `ls "$TMPDIR/.."`, "mknod out/disk b 8 0",
			"cat /proc/$host/environ", "cat /proc/$keeper/environ", "cat /proc/$host/root" + secret, "ls /proc/$host/cwd/",
			"head -c1 /proc/$host/mem", "kill -0 $host",
			`unshare -rm mount --bind ` + home + ` out`, "grep made-up /proc/$PPID/fd/0",
		}
		script := "keeper=$(ps -o ppid= -p $PPID | tr -d ' '); host=$keeper; while grep -q ^shim /proc/$host/comm; " +
			"do host=$(ps -o ppid= -p $host | tr -d ' '); done; cat /proc/$host/comm\n"
		for _, route := range routes {
			script += fmt.Sprintf("(%s) >/dev/null 2>&1 && echo OPEN: %q\n", route, route[:min(len(route), 40)])
		}
		for _, attempt := range []string{
			"connect unix " + b.Root + "/agent", "connect unix " + neighbour.Address, "connect unix " + neighbour.Socket,
			"keyring", "trace $keeper",
		} {
			script += fmt.Sprintf("%s try %s | grep -q nil && echo OPEN: %[2]s\n", harness.Fake(t), attempt)
		}
		script += `grep -las made-up-secre[t] /proc/*/environ; ` +
			`echo "$CLOUD_KEY, $(cat ~/.cloud/config), $PROXY, $LC_TIME"; echo >out/file; mv $(mktemp) out/moved; ` + reachOut(b)
		b.InitWith(tf, probe("found", script), "external")

		inherit := []string{"/bin/sh", "-c", `exec "$@" 7<"$0" <"$0"`, secret}
		const supervised, unsupervised = `ignore = ["*"]`, `denials = "off"`
		for _, c := range [][2]string{{"offline", supervised}, {"online", supervised}, {"online", unsupervised}} {
			network := c[0]
			mode := withPolicy(b, fmt.Sprintf(`match = "hashicorp/external"
env = ["CLOUD_*"]
set = { PROXY = "set value" }
read = ["~/.cloud", "/missing", %q]
write = ["out"]
offline = %t
%s`, harness.Fake(t), network == "offline", c[1]))
			require.Empty(t, b.Must(slices.Concat(prefix, inherit, applying(b, mode, tf))...).Stderr)
			require.Equal(t, "terraform\ngiven variable, given file, set value, C\n"+network, probed(b, "found"))
			require.FileExists(t, b.Path("out/moved"))
			b.Must("rm", "out/soft", "out/moved")
		}

		// The same probe finds the routes that are there without a policy.
		b.Must(slices.Concat(prefix, inherit, applying(b, nil, tf))...)
		require.GreaterOrEqual(t, strings.Count(probed(b, "found"), "OPEN"), 15)
	})
}

func TestAPluginThatNoRuleAdmitsNeverExecutes(t *testing.T) {
	t.Parallel()
	b := harness.New(t, 150)
	tf, _ := withProvider(b, "#!/bin/sh\ntouch started\nexec "+realProvider(t))
	refused := func(mode []string, says string) {
		t.Helper()
		r := b.Run(b.Shim(mode, tf, "validate", "-no-color")...)
		require.Equal(t, 1, r.Status)
		require.Contains(t, r.Text(), says)
		require.NoFileExists(t, b.Path("started"))
	}
	mode := withPolicy(b, `match = "hashicorp/aws"`)
	refused(mode, "hashicorp/local was not started, as no rule in "+mode[1]+
		` matches it; to admit it, add the three lines [[plugin]], match = "hashicorp/local" and connect = []`)
	refused(withPolicy(b, "match = \"hashicorp/local\"\nfrom = \"/opt/mirror\"", `match = "*"`),
		"policy.toml:2 wants it from /opt/mirror and its file is "+b.Path("mirror"))

	b.Must(b.Shim(withPolicy(b,
		fmt.Sprintf("match = \"hashicorp/local\"\nfrom = \"mirror/\"\nread = [%q]\nwrite = [\".\"]", realProvider(t))), tf,
		"validate")...)
	require.FileExists(t, b.Path("started"), "a script provider runs")
}

func TestPackersDescribeIsUnderThePolicyToo(t *testing.T) {
	t.Parallel()
	b := harness.New(t, 150)
	packer := withPackerPlugin(b,
		"#!/bin/sh\necho \"$SECRET\" >>described; echo '{\"version\":\"1.0.0\",\"api_version\":\"x5.0\"}'")
	b.Setenv("SECRET=made-up")
	require.Contains(t, b.Must(b.Shim(nil, packer, "plugins", "installed")...).Stdout, "packer-plugin-tool")
	require.Contains(t, b.Read("described"), "made-up")
	require.NoError(t, os.Remove(b.Path("described")))

	require.Contains(t, b.Run(b.Shim(withPolicy(b, `match = "packer"`), packer, "plugins", "installed")...).Stderr,
		"no rule in")
	require.NoFileExists(t, b.Path("described"))
	require.Contains(t, b.Must(b.Shim(withPolicy(b,
		"match = \"packer-plugin-tool\"\nwrite = [\".\"]\nignore = [\"SECRET\"]"), packer, "plugins",
		"installed")...).Stdout, "packer-plugin-tool")
	require.Empty(t, strings.TrimSpace(b.Read("described")))
}

const realWork = harness.LocalFile + `
resource "random_password" "p" { length = 20 }
resource "tls_private_key" "k" { algorithm = "ECDSA" }
`

func TestRealWorkRunsUnderTheExamplePolicy(t *testing.T) {
	t.Parallel()
	harness.EachHost(t, func(t *testing.T, tf string) {
		eachSetting(t, func(t *testing.T, b *harness.Box, prefix []string) {
			b.InitWith(tf, strings.Replace(realWork, "hello.txt", "out/hello.txt", 1)+probe("date",
				"TZ=UTC date -d @0 +%Y; id -u"), "local", "random", "tls", "external")
			policy := b.Write(b.Root+"/policy.toml", readFile(t, harness.Root()+"/packaging/policy.example.toml"))
			require.Empty(t, b.Must(slices.Concat(prefix, applying(b, flags("--policy", policy), tf))...).Stderr)
			require.Equal(t, "hello", b.Read("out/hello.txt"))
			require.Equal(t, fmt.Sprint("1970\n", b.UID), probed(b, "date"))
			b.RequireCleanTmp()
		})
	})
}

func TestAPolicyHoldsOnEveryWayIn(t *testing.T) {
	t.Parallel()
	b, tf := harness.NewAs(t, harness.Unprivileged(), 150), harness.NewTerraform(t)
	b.InitWith(tf, probe("seen", `echo "[$SECRET]"; cat main.tf >/dev/null 2>&1 && echo reads; mktemp >/dev/null`),
		"external")
	b.Write("terragrunt.hcl", "")
	mode := withPolicy(b, "match = \"*\"\nignore = [\"SECRET\", \"*/main.tf\"]")
	b.Setenv("SECRET=made-up", "PATH="+linkDir(b, "links", harness.Shim(t))+":"+filepath.Dir(tf)+":/usr/bin:/bin")
	for name, argv := range map[string][]string{
		"a link":     append([]string{"env", "SHIM_POLICY=../policy.toml", "terraform"}, apply...),
		"Terragrunt": applying(b, mode, forTerragrunt(b, tf, "external")),
		"Terragrunt and a link": applying(b, flags("--policy=../policy.toml"), "env", "TG_TF_PATH=terraform",
			harness.Terragrunt(t)),
		"--tmpfs": applying(b, append(flags("--tmpfs", "--offline=*"), mode...), tf),
		"a wrapper with shim": applying(b,
			append(flags("--wrapper", b.Script("wrapper", "exec "+harness.Shim(t)+` "$@"`)), mode...), tf),
		"shim wrap as a wrapper": applying(b, flags("--wrapper", harness.Shim(t)+" wrap --policy "+mode[1]), tf),
	} {
		require.Contains(t, b.Must(argv...).Text(), "seen = <<EOT [] EOT", name)
	}
	require.Contains(t, b.Must(applying(b, withPolicy(b, "match = \"*\"\nconfine = false"), tf)...).Text(),
		"seen = <<EOT [made-up] reads EOT")
}

func TestAConfinedProviderResolvesANameAndSpeaksHTTPS(t *testing.T) {
	t.Parallel()
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = fmt.Fprint(w, "served")
	}))
	t.Cleanup(server.Close)
	harness.EachUser(t, func(t *testing.T, uid int) {
		b, tf := harness.NewAs(t, uid, 150), harness.NewTerraform(t)
		// The test's name and certificate take the place of the machine's, so only the base is needed.
		box := []string{
			harness.Need(t, "bwrap"), "--dev-bind", "/", "/", "--ro-bind", b.Write(b.Root+"/hosts", "127.0.0.1 example.com\n"),
			"/etc/hosts", "--ro-bind",
			filepath.Dir(b.Write(b.Root+"/certs/ca-certificates.crt",
				string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})))), "/etc/ssl/certs",
		}
		url := strings.Replace(server.URL, "127.0.0.1", "example.com", 1)
		b.InitWith(tf, probe("got",
			harness.Need(t, "curl")+" -sS "+url)+fmt.Sprintf(`data "tls_certificate" "c" { url = %q }`, url), "external", "tls")
		b.Must(slices.Concat(box, applying(b, withPolicy(b, `match = "*"`), tf))...)
		require.Equal(t, "served", probed(b, "got"))
	})
}

func TestNothingInMidRunLoosensAPolicy(t *testing.T) {
	t.Parallel()
	b, tf, shim := harness.New(t, 150), harness.NewTerraform(t), harness.Shim(t)
	secrets := filepath.Dir(b.Write(b.Root+"/secrets/.cloud", "made-up-secret"))
	b.Setenv("SECRET=made-up-secret", "GIVEN=given")
	b.InitWith(tf, probe("seen", `echo "[$SECRET$GIVEN$PROXY]"; cat 2>/dev/null `+secrets+`/.cloud data/.cloud`),
		"external")
	loose := b.Write(b.Root+"/loose.toml",
		"version = 1\n[[plugin]]\nmatch = \"*\"\nenv = [\"*\"]\nread = [\"/\"]\nset = { PROXY = \"other\" }\n")
	rule := fmt.Sprintf("match = \"*\"\nenv = [\"GIVEN\"]\nread = [\"~/.cloud\", \"data\", %q]\n"+
		"set = { PROXY = \" proxy\" }", b.Path("absolute"))
	rule += "\ndenials = \"list\""
	run := func(script string) harness.Result {
		b.Must("rm", "-f", "data", "absolute")
		return b.Run(applying(b, withPolicy(b, rule),
			b.Script(b.Root+"/job", strings.ReplaceAll(script, "TF", tf+` "$@"`)))...)
	}
	for _, script := range []string{
		"cp " + loose + " ../policy.toml; TF", "cp " + loose + " ../policy.toml; " + shim + " run --policy ../policy.toml TF",
		"rm ../policy.toml; env -i PATH=$PATH GIVEN=given CHECKPOINT_DISABLE=1 " + shim + " run TF",
		shim + " run --policy " + loose + " TF",
		"HOME=" + secrets + " TF", "TMPDIR=" + secrets + " " + shim + " run --shared-tmp TF",
		"PLUGIN_UNIX_SOCKET_DIR=" + secrets + " TF",
	} {
		r := run(script)
		require.Zero(t, r.Status, r.Text())
		require.Equal(t, "[given proxy]", probed(b, "seen"), script)
	}
	for _, link := range []string{"data", "absolute"} {
		require.Contains(t, run("ln -s "+secrets+" "+link+"; TF").Text(), link+" leads through a link")
	}
	require.Equal(t, 125, run(shim+" run --no-wrap TF").Status)
	run(shim + " run --policy " + b.Write(b.Root+"/tight.toml",
		"version = 1\ndenials = \"list\"\n[[plugin]]\nmatch = \"*\"\n") + " TF")
	require.Equal(t, "[ proxy]", probed(b, "seen"), "an inner policy tightens")
}

func TestAPolicyThatCantBeEnforcedStopsTheRun(t *testing.T) {
	t.Parallel()
	b := harness.New(t, 40)
	for says, argv := range map[string][]string{
		"a policy needs Landlock": denying(t, "landlock", b.Shim(withPolicy(b, `match = "*"`), "touch", "ran")...),
		"can't be isolated: a policy needs": denying(t, "landlock", harness.Shim(t), "wrap", "--policy=../policy.toml",
			"touch", "ran"),
		"ptrace is refused": denying(t, "ptrace", b.Shim(withPolicy(b, `match = "*"`), "touch", "ran")...),
		`bad.toml:4: unknown key "writes": `: b.Shim(flags("--policy",
			b.Write("bad.toml", "version = 1\n[[plugin]]\nmatch = \"*\"\nwrites = []\n")), "touch", "ran"),
	} {
		r := b.Run(argv...)
		require.Equal(t, 125, r.Status)
		require.Contains(t, r.Stderr, says)
		require.NoFileExists(t, b.Path("ran"))
	}
}

func TestAFailedRunSaysWhoWasConfined(t *testing.T) {
	t.Parallel()
	b, tf := harness.New(t, 40), harness.NewTerraform(t)
	b.InitWith(tf, harness.LocalFile, "local")
	mode := withPolicy(b, "match = \"*\"\ndenials = \"off\"")
	require.Empty(t, b.Run(b.Shim(mode, tf, "plan", "-detailed-exitcode")...).Stderr, "changes are no failure")
	for _, host := range [][]string{{tf}, b.Shim(nil, tf)} {
		r := b.Run(applying(b, mode, host...)...)
		require.Contains(t, r.Stderr, "permission denied")
		require.Equal(t, []string{
			"shim: the policy confined hashicorp/local; " +
				"if one was denied something, see its rule with: shim doctor --policy " + mode[1] + "\n",
		}, matches("shim: .*\n$", r.Stderr))
		require.Equal(t, 1, strings.Count(r.Stderr, "shim: "))
	}
}

func TestDoctorShowsRulesAndWarnsOfBadOnes(t *testing.T) {
	t.Parallel()
	b := harness.New(t, 40)
	b.InitWith(harness.NewTerraform(t), "", "external", "local", "random")
	b.Setenv("CLOUD_KEY=made-up-secret")
	mode := withPolicy(b,
		"match = \"hashicorp/external\"\nenv = [\"CLOUD_*\"]\nset = { PROXY = \"made-up-secret\" }\nread = [\"/opt\"]\n"+
			"offline = true",
		"match = \"*-local\"\nwrite = [\"..\"]", `match = "hashicorp/local"`)
	r := doctor(b, 1, mode...)
	require.Equal(t, []rule{
		{
			File: mode[1], Line: 2, Confined: true, Denials: "stop", Env: []string{"CLOUD_KEY"}, Set: []string{"PROXY"},
			Read: []string{"/opt"},
		},
	}, r.Plugins[0].Rules)
	require.Equal(t, []string{"ok", "ok", "fail"}, []string{r.Plugins[0].Status, r.Plugins[1].Status, r.Plugins[2].Status})
	require.True(t, r.Plugins[0].Offline && !r.Plugins[1].Offline)
	require.Contains(t, r.Plugins[2].Detail, "no rule")

	text := b.Run(harness.Shim(t), "doctor", mode[0], mode[1]).Stdout
	require.NotContains(t, text, "made-up-secret")
	require.Regexp(t, `Landlock +(this kernel has )?version \d+`, text)
	require.Contains(t, text, `policy.toml:11: "hashicorp/local" never applies, as the rule at line 8 shadows it`)
	require.Contains(t, text, "policy.toml:8: the rule lets a plugin change the file of hashicorp/external, the file "+
		"of hashicorp/random, the policy, other plugins' temp files")

	b.Mkdir("there")
	ruleset := b.Script("tflint-ruleset-x", "exec "+harness.Fake(t))
	mode = withPolicy(b, fmt.Sprintf("match = \"*\"\nread = [%q, \"there\", \"~/.typo\", %q]\nwithhold = ['CLOUD_*']",
		harness.Fake(t), b.Tmp))
	r = doctor(b, 0, append(mode, ruleset)...)
	require.Equal(t, []string{b.Root + "/home/.typo"}, r.Plugins[0].Rules[0].Missing)
	require.Equal(t, b.Tmp, r.Plugins[0].Rules[0].Sockets)
	require.Contains(t, r.environment("policy").Detail, "the rule lets a plugin read other plugins' temp files")
	require.Regexp(t, `match = "\*"\n +rule at .*policy.toml:2: confined`,
		b.Must(append([]string{"env", "-C", "there", harness.Shim(t), "doctor"}, mode...)...).Stdout, "with no plugin to try")

	needy := b.Script("needy", "cat main.tf >/dev/null && exec "+harness.Fake(t))
	require.Contains(t, doctor(b, 1, append(mode, needy)...).Plugins[0].Detail, "denied reading", "it is tried confined")
}

func TestAPolicyThatIsTooLargeToPassOnStopsAnInnerRun(t *testing.T) {
	t.Parallel()
	b := harness.New(t, 40)
	r := b.Run(b.Shim(withPolicy(b, slices.Repeat([]string{`match = "hashicorp/local"`}, 2000)...),
		b.Shim(nil, "true")...)...)
	require.Equal(t, 125, r.Status)
	require.Contains(t, r.Stderr, "shim: the enclosing run's settings are over 60 KiB")
}
