//go:build !linux

package goplugin_test

import (
	"os/exec"
	"testing"

	"github.com/hashicorp/go-plugin"
	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/launcher"
	"github.com/plugin-shim/plugin-shim/launcher/goplugin"
)

// configure also checks that the config is left as it was.
func configure(t *testing.T, options ...goplugin.Option) error {
	cfg := &plugin.ClientConfig{Cmd: &exec.Cmd{Path: "plugin"}}
	err := goplugin.Configure(cfg, options...)
	require.Equal(t, &plugin.ClientConfig{Cmd: &exec.Cmd{Path: "plugin"}}, cfg)
	return err
}

func TestOutsideLinuxNothingChanges(t *testing.T) {
	t.Setenv("TF_PLUGIN_WRAPPER", "/usr/bin/shim")
	t.Setenv("SHIM_TMPFS", "0")
	require.NoError(t, configure(t))
	require.NoError(t, configure(t, goplugin.Transport(launcher.Path), goplugin.Dir("/missing"), goplugin.SharedTmp(),
		goplugin.KeepOrphans(), goplugin.Shim("/missing"), goplugin.OnDenial(func(launcher.Denial) {})))
}

func TestOutsideLinuxIsolationIsRefused(t *testing.T) {
	for _, option := range []goplugin.Option{goplugin.Policy("policy.toml"), goplugin.Offline("*"), goplugin.Tmpfs()} {
		require.ErrorIs(t, configure(t, option), launcher.ErrNotIsolated)
	}
	for name, value := range map[string]string{"SHIM_POLICY": "policy.toml", "SHIM_OFFLINE": "*", "SHIM_TMPFS": "1"} {
		t.Run(name, func(t *testing.T) {
			t.Setenv(name, value)
			require.ErrorIs(t, configure(t), launcher.ErrNotIsolated)
		})
	}
}
