package compat

import (
	"crypto/sha256"
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

// Vault is a server, and may look for a cloud around it, so it gets a network of its own.
func TestVaultMountsAPlugin(t *testing.T) {
	t.Parallel()
	if harness.InOwnNetwork(t) {
		return
	}
	vault := harness.Tool(t, "vault=2.0.1") + "/bin/vault"
	plugin := harness.Build(t, "vaultplugin", "e2e/fixtures/vaultplugin")
	// mount returns the plugin's TMPDIR, or Vault's error.
	mount := func(runFlags ...string) harness.Result {
		b := harness.New(t, longTmp)
		b.Setenv("VAULT_ADDR=http://127.0.0.1:8200", "VAULT_TOKEN=made-up")
		b.Must("cp", plugin, b.Mkdir("plugins")+"/engine")
		config := b.Write("vault.hcl", fmt.Sprintf("plugin_directory = %q\n", b.Path("plugins")))
		argv := []string{vault, "server", "-dev", "-dev-root-token-id=made-up", "-config=" + config}
		if runFlags != nil {
			argv = b.Shim(runFlags, argv...)
		}
		server := b.Start(argv...)
		for !strings.Contains(server.Line(), "Root Token:") {
		}
		defer func() { _ = server.Process.Signal(syscall.SIGTERM); server.Status(); b.RequireNoSurvivors() }()
		return b.Run("sh", "-ec", `{ "$0" plugin register -sha256="$1" secret engine; "$0" secrets enable engine; } >&2
			"$0" read -field=tmpdir engine/any`, vault, fmt.Sprintf("%x", sha256.Sum256([]byte(b.Read("plugins/engine")))))
	}
	bare := mount()
	require.NotZero(t, bare.Status)
	require.Regexp(t, startFailure, bare.Text())

	cured := mount([]string{}...)
	require.Zero(t, cured.Status, cured.Text())
	assert.Regexp(t, `^/tmp/plugin-shim-\d+/\w+/$`, cured.Stdout, "it has the host's short TMPDIR")

	wrapped := mount("--host=vault", "--shared-tmp=false")
	require.Zero(t, wrapped.Status, wrapped.Text())
	assert.Regexp(t, `/shim-\d+/\w+$`, wrapped.Stdout, "it has a private TMPDIR")
}
