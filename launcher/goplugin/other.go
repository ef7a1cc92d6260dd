//go:build !linux

package goplugin

import (
	"fmt"
	"runtime"

	"github.com/hashicorp/go-plugin"

	"github.com/plugin-shim/plugin-shim/launcher"
)

// configure leaves the launch to go-plugin, unless the plugin would then run without the isolation that was asked for.
func (c *chosen) configure(*plugin.ClientConfig) error {
	if c.flags.AsksForIsolation() {
		return fmt.Errorf("goplugin: %w: Policy, Offline and Tmpfs need Linux, and this is %s",
			launcher.ErrNotIsolated, runtime.GOOS)
	}
	return nil
}
