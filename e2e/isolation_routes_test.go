package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

// Each test here is a route by which a plugin might get round isolation.

func TestEachSpellingOfAProviderTakesItOffline(t *testing.T) {
	t.Parallel()
	harness.EachHost(t, func(t *testing.T, tf string) {
		b := harness.New(t, 150)
		b.InitWith(tf, probe("net", reachOut(b)), "external")
		for _, pattern := range []string{
			"terraform-provider-external", "HashiCorp/External", "hashicorp/*", "registry.terraform.io/hashicorp/external",
		} {
			require.Empty(t, b.Must(applying(b, flags("--offline", pattern), tf)...).Stderr)
			require.Equal(t, "offline", probed(b, "net"), pattern)
		}
		require.Regexp(t, `^shim: warning: --offline "acme/external" matched no plugin\nshim: hint: .*hashicorp/external\n$`,
			b.Must(applying(b, flags("--offline", "acme/external"), tf)...).Stderr)
		require.Equal(t, "online", probed(b, "net"))
		for _, command := range []string{"version", "fmt", "init -plugin-dir=" + harness.Provider(t, "external")} {
			require.Empty(t, b.Must(b.Shim(flags("--offline=hashicorp/external"), "sh", "-c", tf+" "+command)...).Stderr)
		}
	})
}

func TestOfflineWorksWhereNamespacesAreRefused(t *testing.T) {
	t.Parallel()
	harness.EachUser(t, func(t *testing.T, uid int) {
		b, tf := harness.NewAs(t, uid, 150), harness.NewTerraform(t)
		fake32 := b.Write("fake32", b.Read(crossBuild(b, "linux", "386", "./e2e/fixtures/fake")))
		b.InitWith(tf, probe("net",
			fmt.Sprintf("%s; %s try connect udp 127.0.0.1:9; %[2]s try io_uring; %s try connect udp 127.0.0.1:9", reachOut(b),
				harness.Fake(t), fake32)), "external")
		for _, refusal := range [][]string{
			denying(t, "userns"), {harness.Need(t, "bwrap"), "--dev-bind", "/", "/", "--unshare-user", "--disable-userns"},
		} {
			require.Empty(t, b.Must(slices.Concat(refusal, applying(b, flags("--offline=hashicorp/external"), tf))...).Stderr)
			require.Regexp(t, "^offline\n.*network is unreachable\nfunction not implemented\n"+
				".*(not implemented|format error)$", probed(b, "net"))
		}
	})
}

func TestTerragruntLeadsNowhereRoundIsolation(t *testing.T) {
	t.Parallel()
	b, tofu := harness.New(t, 150), harness.OpenTofu(t)
	b.Write("main.tf", harness.Require("external")+probe("net", reachOut(b)))
	b.Write("terragrunt.hcl", "")
	terragrunt := forTerragrunt(b, b.Script(b.Root+"/script", tofu+` "$@"`), "external")
	b.Must("cp", terragrunt, b.Root+"/copy")
	for _, name := range []string{symlink(b, terragrunt, b.Root+"/tg"), b.Root + "/copy"} {
		require.Contains(t, b.Must(applying(b, flags("--offline=*external*"), name)...).Text(), "net = <<EOT offline", name)
	}

	// Each command that Terragrunt runs through a link is a run of its own.
	b.Setenv("TG_TF_PATH=tofu",
		"PATH="+filepath.Dir(symlink(b, harness.Shim(t), b.Root+"/links/tofu"))+":"+filepath.Dir(tofu)+":/usr/bin:/bin")
	r := b.Must(applying(b, flags("--offline=hashicorp/external,acme/other"), terragrunt)...)
	require.Contains(t, r.Text(), "net = <<EOT offline")
	require.Equal(t, []string{`"acme/other" matched no plugin`}, matches(`"\S+" matched no plugin`, r.Text()))
}

// The engine here does its work at once and never serves, which is all that the
// route needs: real Terragrunt starts it as a plugin, and it starts the host.
func TestAnEnginesHostIsWrappedAndIsolated(t *testing.T) {
	t.Parallel()
	harness.EachUser(t, func(t *testing.T, uid int) {
		b, tofu := harness.NewAs(t, uid, 150), harness.OpenTofu(t)
		b.InitWith(tofu, probe("net", reachOut(b)+`; stat -f -c %T "$TMPDIR"; echo "$WRAPPED"`), "external")
		engine := b.Script(b.Root+"/terragrunt-iac-engine-opentofu",
			fmt.Sprintf("cd %s; unset WRAPPED; %s apply -auto-approve >&2; exit 1", b.Dir, tofu))
		b.Write("unit/main.tf", "")
		b.Write("unit/terragrunt.hcl", fmt.Sprintf("engine {\n source = %q\n}\n", engine))
		b.Setenv("TG_EXPERIMENTAL_ENGINE=1", "TG_WORKING_DIR=unit")
		for want, mode := range map[string][]string{
			"^offline":        flags("--offline=*external*"),
			"^online\ntmpfs$": flags("--tmpfs"),
			"\nyes$":          flags("--wrapper=env WRAPPED=yes"),
		} {
			r := b.Run(b.Shim(mode, forTerragrunt(b, tofu), "plan")...)
			require.FileExists(t, b.Path("terraform.tfstate"), r.Text())
			require.Regexp(t, want, probed(b, "net"))
		}
	})
}

func TestAHostThatCantBeReadIsKilledUnderAnyName(t *testing.T) {
	t.Parallel()
	b := harness.NewAs(t, harness.Unprivileged(), 40)
	plugin, _ := spy(b, "spy")
	for _, name := range []string{"terraform1.5.7", "anything"} {
		sealed := b.Write(name, readFile(t, harness.Fake(t)))
		require.NoError(t, os.Chmod(sealed, 0o111))
		for _, argv := range [][]string{{sealed, "host", plugin}, {"sh", "-c", `"$@"; exit`, "sh", sealed, "host", plugin}} {
			r := b.Run(b.Shim(flags("--offline=spy"), argv...)...)
			require.Equal(t, 128+9, r.Status)
			require.Contains(t, r.Stderr, "execute-only program")
			require.NoFileExists(t, b.Path("reached"))
		}
	}
}

func TestALaunchThatWasNotSeenIsKilled(t *testing.T) {
	t.Parallel()
	b := harness.New(t, 40)
	plugin, reached := spy(b, "spy")
	for name, host := range map[string][]string{
		"a thousand calls before execve": {harness.Fake(t), "host", "-files=600", plugin},
		"a host without threads":         {"bash", "-c", "PLUGIN_MIN_PORT=1 PLUGIN_PROTOCOL_VERSIONS=5 timeout 5 " + plugin},
	} {
		r := b.Run(b.Shim(flags("--offline=spy"), host...)...)
		require.Contains(t, r.Stderr, "in a way that shim can't redirect, so it was killed", name)
		require.NoFileExists(t, b.Path("reached"), name)
	}
	b.Must(fakeHost(b, flags("--offline=spy"), "-files=600", plugin)...)
	require.False(t, reached(), "a named host is stepped for as long as it takes")
}

func TestAPluginIsKnownHoweverItsHostStartsIt(t *testing.T) {
	t.Parallel()
	b := harness.New(t, 40)
	plugin, reached := spy(b, "bin/spy")
	b.Setenv("PATH=" + b.Path("bin") + ":/usr/bin:/bin")
	unexecutable := b.Write("text/spy", b.Read(plugin))
	require.NoError(t, os.Chmod(unexecutable, 0o644))
	for _, command := range [][]string{
		{"/bin/bash", plugin}, {"/bin/bash", unexecutable}, {"/bin/sh", "-c", "cd .;exec '" + plugin + "'"},
		{"/usr/bin/env", "spy"}, {symlink(b, plugin, "other")},
	} {
		for _, wrapper := range []string{"", "env"} {
			require.Empty(t, b.Must(fakeHost(b, flags("--offline=spy", "--wrapper", wrapper), command...)...).Stderr)
			require.False(t, reached(), command)
		}
	}
}

func TestNoNameOrExportLiftsIsolation(t *testing.T) {
	t.Parallel()
	b, tf := harness.New(t, 40), harness.NewTerraform(t)
	b.InitWith(tf, probe("net", reachOut(b)), "external")
	const marks = "PLUGIN_MIN_PORT=10000 " +
		"TF_PLUGIN_MAGIC_COOKIE=d602bf8f470bc67ca7faa0386276bbdd4330efaf76d1a219cb4d6991ca9872b2"
	for name, script := range map[string]string{
		"a named host that runs a script": `sh -c '"$@"' sh ` + tf + ` "$@"`,
		"an exported port":                `PLUGIN_MIN_PORT=10000 ` + tf + ` "$@"`,
		"emptied variables":               `env -i CHECKPOINT_DISABLE=1 PATH=$PATH ` + tf + ` "$@"`,
		"forged settings": `SHIM_INTERNAL_SETTINGS='{"Version":1}' SHIM_INTERNAL_ISOLATION= ` +
			`SHIM_OFFLINE=x ` + harness.Shim(t) + ` run ` + tf + ` "$@"`,
	} {
		b.Must(applying(b, flags("--offline=*external*", "--host=named"), b.Script("named", script))...)
		require.Equal(t, "offline", probed(b, "net"), name)
	}
	// With a plugin's own marks, the host is taken for a plugin, and its providers are still seen.
	b.Run(applying(b, flags("--offline=*external*", "--host=named"), b.Script("named", marks+" "+tf+` "$@"`))...)
	require.False(t, exists(b.Path("terraform.tfstate"))() && probed(b, "net") == "online")
}

func TestAGoHostsOwnIsolationDoesNotLiftTheRuns(t *testing.T) {
	t.Parallel()
	harness.EachUser(t, func(t *testing.T, uid int) {
		b := harness.NewAs(t, uid, 150)
		plugin, reached := spy(b, "spy")
		helpers := map[string]string{goHost(t): harness.Shim(t)}
		for _, release := range harness.Releases {
			helpers[releasedGoHost(t, release)] = release.Shim(t)
		}
		for host, helper := range helpers {
			b.Must(host, helper, plugin)
			require.True(t, reached())
			for _, prefix := range [][]string{nil, {"env", "-i"}} {
				r := b.Run(b.Shim(flags("--offline=spy"), append(prefix, host, helper, plugin)...)...)
				if host == releasedGoHost(t, harness.FirstRelease) { // later ones use the channel, which any build reads
					require.NoFileExists(t, b.Path("reached"), "another build starts no plugin: %s", r.Text())
					continue
				}
				require.False(t, reached(), host)
				require.Contains(t, r.Stdout, "|@plugin-shim-")
			}
		}
	})
}

func TestVariablesThatAreSetBelowARunAddToIt(t *testing.T) {
	t.Parallel()
	b, tf := harness.New(t, 40), harness.NewTerraform(t)
	b.InitWith(tf, probe("seen", reachOut(b)+`; echo "[$SECRET] $TMPDIR"`), "external")
	b.Setenv("SECRET=made-up")
	policy := withPolicy(b, "match = \"*\"\nignore = [\"SECRET\"]")[1]
	for _, c := range [][3]string{
		{"--follow", "SHIM_OFFLINE=hashicorp/external", `^offline`},
		{"--follow", "SHIM_TMPFS=1", `/proc/fs/nfsd$`},
		{"--follow", "SHIM_POLICY=" + policy, `\[\]`},
		{"--follow", "SHIM_DIR=" + b.Mkdir("dir"), b.Path("dir") + "/shim-"},
		{"--dir=" + b.Mkdir("runs"), "SHIM_DIR=" + b.Path("dir"), b.Path("runs") + "/shim-"},
		{"--offline=*", "SHIM_OFFLINE=other", `^offline`},
		{"--tmpfs", "SHIM_TMPFS=0", `/proc/fs/nfsd$`},
	} {
		b.Must(applying(b, flags("--follow", c[0]), "env", c[1], tf)...)
		require.Regexp(t, c[2], probed(b, "seen"), c)
	}
	r := b.Run(applying(b, flags("--offline=*"), "env", "SHIM_KEEP_ORPHANS=1", tf)...)
	require.Contains(t, r.Text(), "--keep-orphans can't be combined")
}
