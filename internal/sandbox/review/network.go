package review

import (
	"slices"
	"strconv"
	"strings"

	"github.com/plugin-shim/plugin-shim/internal/sandbox/network/destination"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/policy"
	"github.com/plugin-shim/plugin-shim/internal/sys/finding"
)

// OpenNetworks returns a warning for each rule that lets its plugins reach the whole network.
func OpenNetworks(p policy.Policy) (warnings []error) {
	for _, rule := range p.Rules {
		var why, remedy string
		switch {
		case rule.Offline:
			continue
		case rule.Unconfined:
			why, remedy = "has confine = false", "if its plugins need no network, add offline = true"
		case !rule.HasConnect:
			why, remedy = "has no connect", "give it connect = [], and let an audit list the servers"
		case slices.Contains(rule.Connect, destination.Anywhere):
			why, remedy = `has "*" in connect`, "unless its plugins need UDP, list their servers instead"
		default:
			continue
		}
		var patterns []string
		for _, pattern := range rule.Match {
			patterns = append(patterns, strconv.Quote(string(pattern)))
		}
		warnings = append(warnings, &finding.Finding{
			Cause: p.Where(rule.Line) + ": the rule for " + strings.Join(patterns, ", ") +
				" leaves the whole network open, as it " + why,
			Remedy: remedy,
		})
	}
	return warnings
}
