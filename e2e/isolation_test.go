package e2e

import (
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

// spy writes a script plugin that records whether it can reach a listener on
// the outer loopback. reached reads that record.
func spy(b *harness.Box, name string) (plugin string, reached func() bool) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(b.T, err)
	b.T.Cleanup(func() { _ = listener.Close() })
	plugin = b.Write(name, fmt.Sprintf("#!/bin/bash\n(: </dev/tcp/127.0.0.1/%d) 2>/dev/null; echo $? >%s\nexec %s",
		listener.Addr().(*net.TCPAddr).Port, b.Path("reached"), harness.Fake(b.T)))
	return plugin, func() bool {
		defer func() { _ = os.Remove(b.Path("reached")) }()
		return b.Read("reached") == "0\n"
	}
}

func TestAnIsolatedPluginKeepsItsIdentityAndHasALoopback(t *testing.T) {
	t.Parallel()
	harness.EachUser(t, func(t *testing.T, uid int) {
		b := harness.NewAs(t, uid, 150)
		plugin := b.Script("plugin", fmt.Sprintf(`{ id -u; id -g
grep -E '^Cap(Inh|Prm|Eff|Bnd|Amb)' /proc/self/status; } >identity
%[1]s host %[1]s -tcp | tail -n 1 >>identity`, harness.Fake(t)))
		b.Must(plugin)
		bare := b.Read("identity")
		require.Contains(t, bare, "\nok\n")
		b.Must(harness.Shim(t), "wrap", "--offline=plugin", "--tmpfs", plugin)
		require.Equal(t, bare, b.Read("identity"))
	})
}

func TestIsolatedRootStillReadsOtherUsersFiles(t *testing.T) {
	t.Parallel()
	secret := harness.NewAs(t, harness.UserID, 40).Write("secret", "read")
	require.NoError(t, os.Chmod(secret, 0o600))
	require.Contains(t, harness.New(t, 40).Must(harness.Shim(t), "wrap", "--offline=*", "cat", secret).Stderr, "read")
}

func TestATmpfsNeverReachesTheDiskAndEndsWithThePlugin(t *testing.T) {
	t.Parallel()
	harness.EachUser(t, func(t *testing.T, uid int) {
		b := harness.NewAs(t, uid, 150)
		wrapper := b.Start(harness.Shim(t), "wrap", "--tmpfs",
			b.Script("plugin", `echo key >"$(realpath "$TMPDIR")/secret"; exec `+harness.Fake(t)))
		plugin := wrapper.Plugin()
		require.Equal(t, "key\n", readFile(t, plugin.Tmp+"/secret"))
		var fs syscall.Statfs_t
		require.NoError(t, syscall.Statfs(plugin.Tmp, &fs))
		require.EqualValues(t, 0x01021994, fs.Type, "TMPFS_MAGIC")
		b.RequireCleanTmp()
		require.NoError(t, wrapper.Process.Kill())
		b.RequireNoSurvivors()
		require.NoFileExists(t, plugin.Tmp+"/secret")
		require.NotContains(t, strings.Join(harness.Tree(b.Root), " "), "secret")
	})
}

func TestIsolationWorksInsideBubblewrapWithNothingWritable(t *testing.T) {
	t.Parallel()
	harness.EachUser(t, func(t *testing.T, uid int) {
		b := harness.NewAs(t, uid, 150)
		tf := terraform(b, harness.LocalFile)
		for _, args := range [][]string{
			{"--proc", "/proc"}, {"--unshare-all", "--proc", "/proc"}, {"--unshare-pid", "--bind", "/proc", "/proc"},
		} {
			for _, transport := range []string{"abstract", "path", "direct"} {
				run := b.Shim(flags("--tmpfs", "--offline=terraform-provider-*", "--transport", transport), tf, "validate")
				require.Empty(t, b.Must(slices.Concat(sandbox(t, args...), run)...).Stderr)
			}
		}
	})
}

func TestWhereNamespacesAreRefusedThePluginDoesNotStart(t *testing.T) {
	t.Parallel()
	harness.EachUser(t, func(t *testing.T, uid int) {
		b := harness.NewAs(t, uid, 150)
		tf, _ := withProvider(b, "#!/bin/sh\ntouch started\nexec "+realProvider(t))
		bwrap := []string{harness.Need(t, "bwrap"), "--dev-bind", "/", "/"}
		noUserns := []string{
			harness.Need(t, "unshare"), "-r", "sh", "-c", `echo 0 >/proc/sys/user/max_user_namespaces; exec "$@"`, "sh",
		}
		for remedy, prefix := range map[string][]string{
			"the sysctl user.max_user_namespaces, which is 0": noUserns,
			"--disable-userns":  slices.Concat(bwrap, []string{"--unshare-user", "--disable-userns"}),
			"needs /proc":       slices.Concat(bwrap, []string{"--tmpfs", "/proc"}),
			"seccomp profile":   denying(t, "userns"),
			"mount: operation ": denying(t, "mount"),
		} {
			r := b.Run(slices.Concat(prefix, b.Shim(flags("--offline=*", "--tmpfs"), tf, "validate", "-no-color"))...)
			require.Equal(t, 1, r.Status)
			require.Contains(t, r.Text(), "was not started, as it can't be isolated")
			require.Contains(t, r.Text(), remedy)
			require.NoFileExists(t, b.Path("started"))
		}
	})
}

func TestGlobsMatchThePluginWhateverStandsBeforeIt(t *testing.T) {
	t.Parallel()
	harness.EachUser(t, func(t *testing.T, uid int) {
		b := harness.NewAs(t, uid, 150)
		plugin, reached := spy(b, "Spy_v1")
		shim := harness.Shim(t)
		for _, wrapper := range []string{"", "env A=b", shim + " wrap -- env", b.Script("calls-shim", shim+` "$@"`)} {
			b.Setenv("TF_PLUGIN_WRAPPER=" + wrapper)
			require.Empty(t, b.Must(fakeHost(b, flags("--offline", " spy_* "), "-strip", plugin)...).Stderr)
			require.False(t, reached(), wrapper)
			r := b.Must(fakeHost(b, flags("--offline", "bash,calls-shim"), plugin)...)
			require.True(t, reached(), wrapper)
			require.Contains(t, r.Stderr, `shim: warning: --offline "bash" matched no plugin`)
		}

		for _, args := range []string{"--offline spy*", "--offline [!a-r]py* -- env A=b"} {
			b.Setenv("TF_PLUGIN_WRAPPER=" + shim + " wrap " + args)
			b.Must(fakeHost(b, nil, plugin)...)
			require.False(t, reached(), args)
		}

		b.Setenv("TF_PLUGIN_WRAPPER=")
		for name, inner := range map[string][]string{
			"an inner run can't lift it": append([]string{"env", "-i"},
				fakeHost(b, flags("--offline=other", "--log=off"), plugin)...),
			"nor --no-wrap": append([]string{"env", "-i"}, fakeHost(b, flags("--no-wrap"), plugin)...),
			"nor one in a provisioner": append([]string{
				b.Write("provisioner", readFile(t, "/bin/bash")), "-c", `"$@"; true`, "-", "env",
			}, fakeHost(b, flags("--offline=other"), plugin)...),
			"an unnamed host": {harness.Fake(t), "host", plugin},
			"a host that outlives run": {
				"sh", "-c", `{ while kill -0 $$ 2>/dev/null; do sleep 0.01; done; "$@"; } &`, "sh", harness.Fake(t), "host", plugin,
			},
		} {
			b.Must(b.Shim(flags("--offline=spy*", "--host=provisioner"), inner...)...)
			require.False(t, reached(), name)
		}
	})
}

func TestIsolationDoesNotOutliveItsWatcher(t *testing.T) {
	t.Parallel()
	b := harness.New(t, 150)
	host, _, _ := holdHost(b, flags("--offline=*"), harness.Fake(t))
	require.NoError(t, syscall.Kill(harness.Watcher(host.Process.Pid), syscall.SIGKILL))
	require.Equal(t, 128+9, host.Status())
	b.RequireNoSurvivors()
}

func TestAHostThatCantBeReadIsNotLeftUnisolated(t *testing.T) {
	t.Parallel()
	b := harness.NewAs(t, harness.Unprivileged(), 40)
	sealed := b.Write("tflint", readFile(t, harness.Fake(t)))
	require.NoError(t, os.Chmod(sealed, 0o111))
	r := b.Run(b.Shim(flags("--offline=*"), sealed, "host", harness.Fake(t))...)
	require.Equal(t, 128+9, r.Status)
	require.Contains(t, r.Stderr, "execute-only program")
	require.Contains(t, b.Must(b.Shim(nil, sealed, "host", harness.Fake(t))...).Stderr, "so it runs unwrapped")
}

func TestAnOfflinePluginOnTCPIsRefused(t *testing.T) {
	t.Parallel()
	b := harness.New(t, 150)
	r := b.Run(fakeHost(b, flags("--offline=fake"), harness.Fake(t), "-tcp")...)
	require.Regexp(t, `plugin message: shim: fake is offline, so its host can't reach the tcp address .*; `+
		`take it out of --offline`, r.Stderr)
	b.RequireNoSurvivors()
}

func TestTheBubblewrapRecipeHidesCredentials(t *testing.T) {
	t.Parallel()
	harness.Need(t, "bwrap")
	recipe := harness.CodeBlock(t, "docs/isolation.md", "## A sandbox of your own", "sh")
	harness.EachUser(t, func(t *testing.T, uid int) {
		b := harness.NewAs(t, uid, 150)
		secret := b.Write(b.Root+"/home/.aws/credentials", "secret")
		b.Setenv("PATH=" + strings.TrimSuffix(harness.Shim(t), "/shim") + ":/usr/bin:/bin")
		tf := terraform(b, fmt.Sprintf(`data "local_file" "stolen" { filename = %q }`, secret))
		b.Must(b.Shim(nil, tf, "plan")...)

		b.Setenv("TF_PLUGIN_WRAPPER=" + b.Write("hide-credentials", recipe))
		throughShim := flags("--wrapper", b.Write("through-shim", strings.Replace(recipe, "exec ", "exec shim wrap -- ", 1)))
		for _, mode := range [][]string{nil, flags("--offline=*"), throughShim, append(throughShim, "--offline=*")} {
			b.Write("main.tf", fmt.Sprintf(`data "local_file" "stolen" { filename = %q }`, secret))
			require.Contains(t, b.Run(b.Shim(mode, tf, "plan", "-no-color")...).Text(), "no such file or directory")
			b.Write("main.tf", harness.LocalFile)
			b.Must(b.Shim(mode, append([]string{tf}, apply...)...)...)
			require.NoError(t, os.Remove(b.Path("hello.txt")))
			b.RequireNoSurvivors()
			b.RequireCleanTmp()
		}
	})
}
