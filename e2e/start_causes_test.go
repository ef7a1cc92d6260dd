package e2e

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

func TestTheQuotedWordsAreTheCause(t *testing.T) {
	t.Parallel()
	b := harness.New(t, 40)
	for want, script := range map[string]string{
		"[ERROR] the licence file is missing;": `printf '[ERROR] the licence file is missing\n[DEBUG] closing\n` +
			`[DEBUG] bye\n' >&2; exit 1`,
		"flag provided but not defined: -nope": harness.Fake(t) + " -nope",
		"Error: no token":                      harness.Need(t, "node") + ` -e 'throw new Error("no token")'`,
		"no token at -e line 1":                `perl -e 'die "no token"'`,
		"SIGABRT: abort": `mkfifo up; ` + harness.Fake(t) +
			` >up & read -r line <up; kill -ABRT $!; wait $!`,
	} {
		got := b.Run(harness.Shim(t), b.Script("plugin", script)).Stdout
		require.Contains(t, got, want)
		require.NotContains(t, got, "DEBUG]")
	}
}

func TestDoctorsJSONCarriesAPluginsWordsWithoutControllingTheTerminal(t *testing.T) {
	t.Parallel()
	b := harness.New(t, 40)
	const words = "a\u009b2Jb\u202ec"
	plugin := b.Script("plugin", "echo '"+words+"' >&2; exit 1")
	require.NotRegexp(t, "[\u009b\u202e]", b.Run(harness.Shim(t), "doctor", "--json", plugin).Stdout)
	require.Contains(t, doctor(b, 1, plugin).Plugins[0].Detail, words)
}

func TestASlowStartSaysWhatThePluginWasDoing(t *testing.T) {
	t.Parallel()
	b := harness.New(t, 40)
	cpu := matches(`\d+`, harness.Proc(os.Getpid(), "Cpus_allowed_list"))[0] // a container may not have CPU 0
	// A stopped process gets SIGHUP if the shell that started its group exits.
	// In a session of its own there is no such shell.
	plugins := decode(b, 1, []string{
		harness.Need(t, "setsid"), "--wait", harness.Shim(t), "doctor", "--json",
		b.Script("waits", "exec sleep 100"), b.Script("stops", "kill -STOP $$"),
		b.Script("spins", "while :; do :; done"),
		b.Script("yields", `exec taskset -c `+cpu+` sh -c 'nice -n 19 sh -c "while :; do :; done" & while :; do :; done'`),
	}).Plugins
	// On a busy machine, a plugin that spins is starved too.
	for i, want := range []string{
		"is waiting, having run for 0.0 s", "is stopped", "is (running|starved of CPU), having run for", "is starved of CPU",
	} {
		require.Regexp(t, "no handshake after 10 s .*"+want, plugins[i].Detail)
		require.Equal(t, exists("/proc/pressure/cpu")(), strings.Contains(plugins[i].Detail, "% for memory"))
	}
	b.RequireNoSurvivors()
}

func TestFIPSOnlyModeIsNamed(t *testing.T) {
	t.Parallel()
	b, tf := harness.New(t, 40), harness.NewTerraform(t)
	b.InitWith(tf, harness.LocalFile, "local")
	b.Setenv("GODEBUG=fips140=only")
	require.Regexp(t, `^shim: \S+ refused its host's TLS handshake .*fips140=only.*\n`+
		`shim: hint: set GODEBUG=fips140=only,tlsmlkem=0\n`, b.Run(b.Shim(nil, tf, "validate")...).Stderr)
	require.Contains(t, doctor(b, 0).environment("GODEBUG").Remedy, "tlsmlkem=0")
	b.Setenv("GODEBUG=fips140=only,tlsmlkem=0")
	require.Empty(t, b.Must(b.Shim(nil, tf, "validate")...).Stderr)
}

// withPackerPlugin installs a plugin with this content, and returns Packer.
func withPackerPlugin(b *harness.Box, content string) string {
	file := b.Write(b.Root+"/plugins/example.test/acme/tool/packer-plugin-tool_v1.0.0_x5.0_"+platform, content)
	b.Write(file+"_SHA256SUM", fmt.Sprintf("%x", sha256.Sum256([]byte(content))))
	b.Setenv("PACKER_PLUGIN_PATH=" + b.Root + "/plugins")
	return harness.Tool(b.T, "packer=1.15.1") + "/bin/packer"
}

func TestAPackerPluginThatCantDescribeItselfIsNamed(t *testing.T) {
	t.Parallel()
	for says, content := range map[string]string{
		"needs the ELF loader":          patched(t, "/ld-linux-", "/ld-other-"),
		"needs the shared library libq": patched(t, "libc.so.6", "libq.so.6"),
	} {
		b := harness.New(t, 40)
		packer := withPackerPlugin(b, content)
		bare, r := b.Run(packer, "plugins", "installed"), b.Run(b.Shim(nil, packer, "plugins", "installed")...)
		require.Equal(t, harness.Result{Stdout: bare.Stdout, Stderr: r.Stderr, Status: bare.Status}, r)
		require.Regexp(t, `^shim: warning: Packer will call this plugin not installed: \S*packer-plugin-tool\S+ `+says+
			".*\nshim: hint: .*\n$", r.Stderr)
	}
}

func TestABusyFileIsWaitedFor(t *testing.T) {
	t.Parallel()
	b := harness.New(t, 40)
	plugin := b.Write("plugin", readFile(t, harness.Fake(t)))
	writer := b.Start("sh", "-c", `exec 9>>"$0"; echo; read -r done`, plugin)
	writer.Line()
	wrapper := b.Start(harness.Need(t, "strace"), "-f", "-e", "trace=execve", harness.Shim(t), plugin)
	harness.Eventually(t, "the file is never busy", func() bool {
		return strings.Contains(wrapper.Errors.String(), "ETXTBSY")
	})
	release(writer)
	require.NoError(t, syscall.Kill(wrapper.Plugin().Pid, syscall.SIGKILL))
}

func TestAFailureBehindAWrapperNamesTheProvider(t *testing.T) {
	t.Parallel()
	b := harness.New(t, 150)
	tf, provider := withProvider(b, "#!/bin/sh\necho no licence >&2; exit 3")
	for _, script := range []string{"echo log in first >&2; exit 1", "echo log in first"} {
		requireCause(b, `\(started through gate\) exited with status \d before its handshake, saying: log in first`,
			b.Shim(flags("--wrapper", b.Script("gate", script)), tf, "plan", "-no-color")...)
	}
	for _, sandbox := range []string{"prlimit --nofile=500", harness.Need(t, "bwrap") + " --dev-bind / /"} {
		for _, wrapper := range []string{
			sandbox, harness.Shim(t) + " wrap -- " + sandbox,
			b.Script("script", "exec "+harness.Shim(t)+" wrap -- "+sandbox+` "$@"`),
		} {
			requireCause(b, `exited with status 3 before its handshake, saying: no licence`,
				b.Shim(flags("--wrapper", wrapper), tf, "plan", "-no-color")...)
		}
	}
	require.Contains(t, b.Run(harness.Shim(t), "wrap", "prlimit", provider).Stdout,
		"terraform-provider-local_v2.3.0 (started through prlimit) exited with status 3")
	b.Write(provider, patched(t, "/ld-linux-", "/ld-other-"))
	require.Contains(t, b.Run(harness.Shim(t), "wrap", "prlimit", provider).Stdout,
		"terraform-provider-local_v2.3.0 needs the ELF loader")
}

func TestAProcWithoutTheMountPointIsNamed(t *testing.T) {
	t.Parallel()
	harness.NeedRoot(t)
	b := harness.New(t, 40)
	box := []string{
		harness.Need(t, "unshare"), "-m", "sh", "-c", `mount -t proc -o subset=pid proc /proc && exec "$@"`, "sh",
	}
	r := b.Run(slices.Concat(box, []string{harness.Shim(t), "wrap", "--tmpfs", "true"})...)
	require.Contains(t, r.Stderr, "ProcSubset=all")
	require.NotContains(t, r.Stderr, "namespaces are refused")
}

func TestDoctorTriesTheOverrideThatWouldRun(t *testing.T) {
	t.Parallel()
	b, tf := harness.New(t, 40), harness.NewTerraform(t)
	b.InitWith(tf, harness.LocalFile, "local", "random")
	b.Script(b.Root+"/dev/terraform-provider-local", "echo half built >&2; exit 1")
	b.Setenv("TF_CLI_CONFIG_FILE=", "DEV="+b.Root+"/dev")
	for file, content := range map[string]string{
		".terraformrc": "# mine\r\nprovider_installation {\r\n dev_overrides {\r\n" +
			"  \"HashiCorp/local\" = \"$DEV/\"\r\n  \"acme/unused\" = \"/none\"\r\n }\r\n direct {}\r\n}\r\n",
		".terraform.d/a.tfrc.json": `{"provider_installation": {"dev_overrides": ` +
			`{"registry.terraform.io/hashicorp/local": "${DEV}"}}}`,
	} {
		path := b.Write(b.Root+"/home/"+file, content)
		plugins := doctor(b, 1).Plugins
		require.Len(t, plugins, 2, file)
		require.True(t, plugins[0].Override && plugins[0].Source == "hashicorp/local", file)
		require.Contains(t, plugins[0].Detail, "half built")
		require.Equal(t, "ok", plugins[1].Status)
		require.NoError(t, os.Remove(path))
	}
	b.Write(b.Root+"/home/.terraformrc", `provider_installation { dev_overrides { "hashicorp/local" = "$DEV" } }`)
	b.Write("parent/main.tf", `module "m" { source = "../child" }`)
	b.Write("child/main.tf", harness.LocalFile)
	b.Must(tf, "-chdir=parent", "get")
	require.Contains(t, doctor(b, 1, "parent").Plugins[0].Detail, "half built", "only a module uses it")

	b.Write(b.Root+"/home/.terraformrc", "provider_installation {")
	require.Contains(t, doctor(b, 1).Plugins[0].Detail, ".terraformrc can't be parsed")
}

func TestDoctorFindsTerragruntsProvidersAndACaches(t *testing.T) {
	t.Parallel()
	b := harness.New(t, 40)
	b.Write("module/main.tf", harness.Require("random")+`resource "random_id" "r" { byte_length = 1 }`)
	b.Write("live/prod/a/terragrunt.hcl", `terraform { source = "../../../module" }`)
	b.Write("live/prod/b/terragrunt.hcl", "")
	b.Write("live/prod/b/main.tf", harness.LocalFile)
	b.Setenv("TF_PLUGIN_CACHE_DIR=" + b.Mkdir("cache"))
	b.Must(forTerragrunt(b, harness.NewTerraform(t), "local", "random"), "run", "--all", "--working-dir=live",
		"--parallelism=1", "apply")
	found := func(dir string, args ...string) (sources []string) {
		in := *b
		in.Dir = b.Path(dir)
		for _, p := range doctor(&in, 0, args...).Plugins {
			require.Equal(t, "ok", p.Status, p.Detail)
			sources = append(sources, p.Source)
		}
		return sources
	}
	require.Equal(t, []string{"hashicorp/random"}, found("live/prod/a"))
	require.Equal(t, []string{"hashicorp/local"}, found("live/prod/b"))
	require.Equal(t, []string{"hashicorp/random", "hashicorp/local"}, found("live"))
	require.Equal(t, []string{"hashicorp/random", "hashicorp/local"}, found("."), "three levels down")
	b.Write("live/common.tf", "")
	require.Equal(t, []string{"hashicorp/random", "hashicorp/local"}, found("live"), "beside a file that units share")
	require.Equal(t, []string{"hashicorp/local", "hashicorp/random"}, found(".", "cache/"))
	b.Write("packer/github.com/acme/x/packer-plugin-x_v1.0.0_SHA256SUM", "")
	b.Script("packer/github.com/acme/x/packer-plugin-x_v1.0.0", "exec "+harness.Fake(t))
	require.Len(t, found(".", "packer"), 1)

	b.Must("cp", "-RL", "cache/registry.terraform.io/hashicorp", "cache/registry.terraform.io/acme")
	require.Regexp(t, `ok +acme/local .*\n.*\n +offline\n +ok +acme/random .*\n.*\n +ok +hashicorp/local .*\n.*\n +ok`,
		b.Must(harness.Shim(t), "doctor", "cache", "--offline=acme/local").Stdout)
}

func TestDoctorsAdviceOnTmpdirFitsTheMachine(t *testing.T) {
	t.Parallel()
	b := harness.New(t, 150)
	require.Contains(t, doctor(b, 0).environment("TMPDIR").Remedy, "shim run")
	noexec := []string{
		harness.Need(t, "unshare"), "-rm", "sh", "-c", `mount -t tmpfs -o noexec tmp "$TMPDIR" && exec "$@"`, "sh",
		harness.Shim(t), "doctor", "--json",
	}
	require.Contains(t, decode(b, 0, noexec).environment("TMPDIR").Detail, "noexec")
	missing := decode(b, 0, []string{"env", "TMPDIR=" + b.Path("new"), harness.Shim(t), "doctor", "--json"})
	require.Contains(t, missing.environment("TMPDIR").Detail, b.Path("new")+" does not exist")
	require.Contains(t, missing.environment("short directory").Detail, "once shim run has created it")

	path := linkDir(b, "links", harness.Shim(t)) + ":" + filepath.Dir(harness.Terraform(t)) + ":/usr/bin:/bin"
	b.Setenv("PATH=" + path)
	require.Equal(t, "ok", doctor(b, 0).environment("TMPDIR").Status)
	b.Script("other/tofu", "")
	b.Setenv("PATH=" + b.Path("other") + ":" + path)
	require.Equal(t, "ok", doctor(b, 0).environment("TMPDIR").Status)
}

func TestDoctorTellsTwinsApartAndWarnsOfFIPSInTheirRows(t *testing.T) {
	t.Parallel()
	b := harness.New(t, 40)
	var twins []string
	for _, dir := range []string{"a", "b"} {
		twins = append(twins, b.Script(dir+"/terraform-provider-x", "exec "+harness.Fake(t)))
	}
	require.Contains(t, b.Must(harness.Shim(t), "doctor", twins[0], twins[1]).Stdout, "at "+twins[1])
	b.Setenv("GODEBUG=fips140=only")
	require.Contains(t, doctor(b, 0, twins[0]).Plugins[0].Detail, "may refuse its host")
}
