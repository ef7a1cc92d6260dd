package run

import (
	"os"

	"github.com/plugin-shim/plugin-shim/internal/command/settings"
	"github.com/plugin-shim/plugin-shim/internal/launch/hosts"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/policy"
)

// checkReattach refuses a run whose host would use a provider that is running
// already, and so escapes the isolation that was asked for.
func checkReattach(c *settings.Config) error {
	return policy.CheckReattached(os.Getenv(hosts.ReattachVar), c.Policies, c.Patterns())
}
