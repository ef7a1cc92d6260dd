package policy

import (
	"fmt"

	"github.com/plugin-shim/plugin-shim/internal/launch/hosts"
	"github.com/plugin-shim/plugin-shim/internal/sys/finding"
)

const unsetReattach = "unset " + hosts.ReattachVar

// CheckReattached refuses a value of TF_REATTACH_PROVIDERS that names a provider
// which the policies or the patterns of --offline would restrict. Such a provider
// is running already, so nothing can be enforced on it.
func CheckReattached(value string, policies []Policy, offline []Pattern) error {
	if len(policies) == 0 && len(offline) == 0 {
		return nil
	}
	providers, err := hosts.ParseReattached(value)
	if err != nil {
		return &finding.Finding{Kind: finding.ErrNotIsolated, Cause: err.Error(), Remedy: unsetReattach}
	}
	for _, provider := range providers {
		for _, plugin := range provider.Plugins() {
			if err := checkUnrestricted(plugin, policies, offline); err != nil {
				return err
			}
		}
	}
	return nil
}

func checkUnrestricted(plugin hosts.PluginID, policies []Policy, offline []Pattern) error {
	refuse := func(why, remedy string) error {
		return &finding.Finding{
			Kind:   finding.ErrNotIsolated,
			Cause:  fmt.Sprintf("%s names %s, which runs outside shim, %s", hosts.ReattachVar, plugin.Name(), why),
			Remedy: unsetReattach + ", or " + remedy,
		}
	}
	for _, p := range policies {
		rule, found := p.RuleFor(plugin)
		unenforced := "so the rule at " + p.Where(rule.Line) + " can't be enforced"
		switch {
		case !found:
			return refuse("and no rule in "+p.File+" matches it",
				fmt.Sprintf("add a rule with match = %q and confine = false", plugin.Name()))
		case !rule.Unconfined:
			return refuse(unenforced, "give that provider a rule with confine = false")
		case rule.Offline || rule.From+rule.UnsetInFrom != "":
			return refuse(unenforced, "give that provider a rule with only match and confine = false")
		}
	}
	for _, pattern := range offline {
		if pattern.Matches(plugin) {
			return refuse("so --offline can't be enforced", "take that provider out of --offline")
		}
	}
	return nil
}
