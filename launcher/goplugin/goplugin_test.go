//go:build linux

package goplugin_test

import (
	"context"
	"crypto/sha256"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/hashicorp/go-plugin"
	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
	"github.com/plugin-shim/plugin-shim/launcher"
	"github.com/plugin-shim/plugin-shim/launcher/goplugin"
)

func longTmp(t *testing.T) *harness.Box {
	harness.Shim(t)
	b := harness.New(t, 150)
	t.Setenv("TMPDIR", b.Tmp)
	return b
}

func start(t *testing.T, cfg *plugin.ClientConfig, options ...goplugin.Option) *plugin.Client {
	require.NoError(t, goplugin.Configure(cfg, append(options, goplugin.Shim(harness.Shim(t)))...))
	client := plugin.NewClient(cfg)
	t.Cleanup(client.Kill)
	return client
}

func TestALongTmpdirFailsBare(t *testing.T) {
	longTmp(t)
	_, err := plugin.NewClient(probeConfig(os.Args[0])).Start()
	require.ErrorContains(t, err, "Unrecognized remote plugin message")
}

func TestTheBrokerWorksBothWaysAndFilesOutliveKill(t *testing.T) {
	ownNet, err := os.Readlink("/proc/self/ns/net")
	require.NoError(t, err)
	for name, options := range map[string][]goplugin.Option{
		"default": nil, "path": {goplugin.Transport(launcher.Path)}, "direct": {goplugin.Transport(launcher.Direct)},
		"shared": {goplugin.SharedTmp()}, "offline": {goplugin.Offline("*.TEST")}, "unmatched": {goplugin.Offline("other")},
		"tmpfs": {goplugin.Tmpfs()}, "offline tmpfs": {goplugin.Offline("*"), goplugin.Tmpfs()},
	} {
		t.Run(name, func(t *testing.T) {
			b := longTmp(t)
			client := start(t, probeConfig(os.Args[0]), options...)
			answer, err := ask(client)
			require.NoError(t, err)
			require.Equal(t, strings.Contains(name, "offline"), !strings.Contains(answer, ownNet), answer)
			require.Equal(t, name != "path" && name != "direct", strings.HasPrefix(client.ReattachConfig().Addr.String(), "@"))
			client.Kill()
			if strings.Contains(name, "tmpfs") {
				require.Contains(t, answer, "tmpfs=true")
				b.RequireCleanTmp()
			} else {
				require.FileExists(t, strings.Fields(answer)[4])
				require.NotContains(t, strings.Join(harness.Tree(b.Tmp), " "), "plugin-dir")
			}
		})
	}
}

func TestSecureConfigChecksThePluginItself(t *testing.T) {
	content, err := os.ReadFile(os.Args[0])
	require.NoError(t, err)
	sum := sha256.Sum256(content)
	b := longTmp(t)
	t.Setenv("TF_PLUGIN_WRAPPER", harness.Shim(t))

	cfg := probeConfig(os.Args[0])
	cfg.SecureConfig = &plugin.SecureConfig{Checksum: []byte("another"), Hash: sha256.New()}
	_, err = start(t, cfg).Start()
	require.ErrorIs(t, err, plugin.ErrChecksumsDoNotMatch)
	b.RequireCleanTmp()

	cfg = probeConfig(os.Args[0])
	cfg.SecureConfig = &plugin.SecureConfig{Checksum: sum[:], Hash: sha256.New()}
	_, err = ask(start(t, cfg))
	require.NoError(t, err)

	cfg = probeConfig(os.Args[0])
	cfg.SecureConfig = &plugin.SecureConfig{Checksum: []byte("another"), Hash: sha256.New()}
	require.ErrorIs(t, goplugin.Configure(cfg, goplugin.KeepOrphans(), goplugin.Shim(harness.Shim(t))),
		plugin.ErrChecksumsDoNotMatch)
}

func TestTheWrapperVariableIsHonouredWithoutTheHostsEnvironment(t *testing.T) {
	b := longTmp(t)
	t.Setenv("TF_PLUGIN_WRAPPER", b.Script("wrapper", `echo "$@" >`+b.Path("calls")+`; shift; exec "$@"`)+" 'two words'")
	cfg := probeConfig(os.Args[0])
	cfg.SkipHostEnv = true
	client := start(t, cfg, goplugin.Dir(b.Tmp), goplugin.Offline("*.test"))
	answer, err := ask(client)
	require.NoError(t, err)
	require.Contains(t, answer, "links=1")
	require.Equal(t, "two words "+os.Args[0]+"\n", b.Read("calls"))
}

func TestKeepOrphansReattachesByPid(t *testing.T) {
	longTmp(t)
	cfg := probeConfig(os.Args[0])
	cfg.AutoMTLS = false
	first := start(t, cfg, goplugin.KeepOrphans())
	_, err := first.Start()
	require.NoError(t, err)
	cfg = probeConfig("")
	cfg.Cmd, cfg.AutoMTLS, cfg.Reattach = nil, false, first.ReattachConfig()
	conn, err := plugin.NewClient(cfg).Client()
	require.NoError(t, err)
	require.NoError(t, conn.Ping())
}

func TestFailuresNameTheirCause(t *testing.T) {
	b := longTmp(t)
	_, err := start(t, probeConfig(b.Write("page", "<html>"))).Start()
	require.ErrorContains(t, err, "is an HTML page")
	client := start(t, probeConfig(b.Script("quitter", "echo no licence >&2; exit 3")))
	_, err = client.Start()
	require.ErrorContains(t, err, "exited with status 3 before its handshake, saying: no licence")
	client.Kill()
	b.RequireCleanTmp()

	shim := goplugin.Shim(harness.Shim(t))
	require.ErrorContains(t, goplugin.Configure(&plugin.ClientConfig{}), "must have a Cmd")
	require.ErrorContains(t, goplugin.Configure(probeConfig("x"), goplugin.Tmpfs(), goplugin.Shim("/missing")),
		"need the shim binary")
	require.ErrorContains(t, goplugin.Configure(probeConfig("x"), goplugin.Offline("["), shim), "malformed")
	bad := goplugin.Policy(b.Write("bad.toml", "version = 1\nplugins = 1"))
	require.ErrorContains(t, goplugin.Configure(probeConfig("x"), bad, shim), "bad.toml:2: unknown key")
	t.Setenv("SHIM_POLICY", "")
	require.ErrorContains(t, goplugin.Configure(probeConfig("x"), shim), "SHIM_POLICY: ")
}

func TestAPolicyConfinesThePluginAndKeepsItsBroker(t *testing.T) {
	b := longTmp(t)
	policy := b.Write("policy.toml", "version = 1\n[[plugin]]\nmatch = \"*.test\"\noffline = true\nwithhold = ['*']")
	for range 2 {
		answer, err := ask(start(t, probeConfig(os.Args[0]), goplugin.Policy(policy)))
		require.NoError(t, err)
		require.Contains(t, answer, "links=1")
		b.Write(policy, "version = 1\n[[plugin]]\nmatch = \"*\"\nconfine = false\n") // too late
	}
	t.Setenv("SHIM_POLICY", policy)
	_, err := start(t, probeConfig(b.Script("other", ""))).Start()
	require.ErrorIs(t, err, launcher.ErrNotAllowed)
	_, err = start(t, probeConfig(b.Script("reader.test", "cat "+policy))).Start()
	require.ErrorContains(t, err, "denied reading "+policy)
}

func TestInSandboxesAsEachUser(t *testing.T) {
	self, err := os.ReadFile(os.Args[0])
	require.NoError(t, err)
	harness.EachUser(t, func(t *testing.T, uid int) {
		b := harness.NewAs(t, uid, 150)
		host := b.Write("host", string(self))
		b.Setenv("PROBE_HOST=" + harness.Shim(t))
		sandbox := []string{
			harness.Need(t, "bwrap"), "--ro-bind", "/", "/", "--dev", "/dev", "--remount-ro", "/dev", "--proc", "/proc",
		}
		for name, argv := range map[string][]string{
			"isolated":       {"env", "PROBE_BROKER=1", "SHIM_OFFLINE=host", "SHIM_TMPFS=1", host},
			"under shim run": b.Shim([]string{"--tmpfs"}, "env", "PROBE_BROKER=1", host),
			"under a policy": b.Shim([]string{
				"--policy", b.Write("policy.toml", "version = 1\n[[plugin]]\nmatch = \"host\"\nignore = [\"PROBE_*\"]\n"),
			}, "env", "PROBE_BROKER=1", host),
			"nothing is writable": append(sandbox[:len(sandbox):len(sandbox)], "env", "SHIM_TMPFS=1", host),
			"only TMPDIR is": append(sandbox[:len(sandbox):len(sandbox)], "--bind", b.Tmp, b.Tmp, "env", "PROBE_BROKER=1",
				host),
		} {
			require.Equal(t, "error: <nil>\n", b.Must(argv...).Stdout, name)
		}
		require.Contains(t, b.Must("env", "SHIM_LOG=debug", host).Stderr, "shim: starting the plugin")
	})
}

func TestACancelledCommandEndsThePlugin(t *testing.T) {
	for name, options := range map[string][]goplugin.Option{
		"default": nil, "own Cancel": nil, "offline": {goplugin.Offline("*")}, "orphans": {goplugin.KeepOrphans()},
	} {
		t.Run(name, func(t *testing.T) {
			longTmp(t)
			ctx, cancel := context.WithCancel(t.Context())
			cfg, cmd := probeConfig(""), exec.CommandContext(ctx, os.Args[0])
			cfg.Cmd = cmd
			if name == "own Cancel" {
				cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
			}
			client := start(t, cfg, options...)
			_, err := client.Client()
			require.NoError(t, err)
			pid, err := strconv.Atoi(client.ID())
			require.NoError(t, err)
			cancel()
			harness.Eventually(t, "the plugin still runs", func() bool { return client.Exited() && !harness.Alive(pid) })
		})
	}
}
