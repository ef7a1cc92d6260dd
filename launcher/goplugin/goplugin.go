// Package goplugin gives a Go host what `shim run` gives an unmodified one, without
// tracing: short directories for both sides, a relayed socket, a named cause
// for a failed launch, and optional isolation.
//
// Call [Configure] on a ClientConfig just before plugin.NewClient. Errors from
// starting the plugin match those of package launcher.
package goplugin

import (
	"errors"
	"fmt"

	"github.com/hashicorp/go-plugin"
)

// Configure changes cfg, which must have a Cmd, so that the plugin is launched
// through the shim. Call it last, just before plugin.NewClient.
//
// TF_PLUGIN_WRAPPER and the SHIM_ variables of `shim wrap` are honoured, but a
// provider's log levels are left alone. A SecureConfig goes on checking the
// plugin's own file. On an error, cfg is unchanged.
//
// On systems other than Linux, Configure changes nothing. If Policy, Offline or Tmpfs is asked
// for there, by an option or a variable, the error matches launcher.ErrNotIsolated.
func Configure(cfg *plugin.ClientConfig, options ...Option) error {
	if cfg.Cmd == nil || cfg.RunnerFunc != nil || cfg.Reattach != nil {
		return errors.New("goplugin: the config must have a Cmd, and no RunnerFunc or Reattach")
	}
	c, err := resolve(options)
	if err != nil {
		return fmt.Errorf("goplugin: %w", err)
	}
	return c.configure(cfg)
}
