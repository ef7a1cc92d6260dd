package doctor

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/plugin-shim/plugin-shim/internal/launch/hosts"
	"github.com/plugin-shim/plugin-shim/internal/sandbox"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/policy"
)

// variablesCheck names the checks of checkVariables.
const variablesCheck = "variables"

// checkVariables lists the variables that a rule leaves undecided for its plugins. A plugin whose trial was refused
// has listed them itself. If no plugin was found, the rule's patterns stand for them.
func checkVariables(p policy.Policy, rule policy.Rule, all []PluginCheck) (checks []Check) {
	var readers []hosts.PluginID
	for _, plugin := range all {
		if applies(p, rule, plugin) && plugin.Status != Fail {
			readers = append(readers, hosts.Identify(plugin.Path))
		}
	}
	if len(all) == 0 {
		for _, pattern := range rule.Match {
			readers = append(readers, namedBy(pattern))
		}
	}
	for _, reader := range readers {
		if d := sandbox.Undecided(p, rule, reader, os.Environ()); d != nil {
			detail := fmt.Sprintf("%s would be denied %s", d.Plugin, d)
			check := Check{Name: variablesCheck, Status: Warn, Detail: detail, Remedy: d.Remedy()}
			if rule.Denials == policy.Stop {
				check.Status = Fail
			}
			checks = append(checks, check)
		}
	}
	return slices.Compact(checks)
}

// namedBy takes a pattern for a plugin's name. With a wildcard, that is a plugin which shim does not know.
func namedBy(pattern policy.Pattern) hosts.PluginID {
	parts := append([]string{hosts.PublicRegistries[0]}, strings.Split(strings.ToLower(string(pattern)), "/")...)
	if len(parts) < 3 {
		return hosts.PluginID{File: string(pattern)}
	}
	parts = parts[len(parts)-3:]
	return hosts.PluginID{File: hosts.ProviderPrefix + parts[2], Registry: parts[0], Namespace: parts[1], Type: parts[2]}
}
