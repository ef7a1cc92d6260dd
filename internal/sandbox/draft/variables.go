package draft

import (
	"slices"
	"strings"

	"github.com/plugin-shim/plugin-shim/internal/sandbox/denial"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/policy"
)

// addVariables gives a plugin its own variables and the plain settings, and leaves the rest to a person: env could
// hand a secret over, and withhold could change a plan in silence. It never undoes what the rule withholds.
func (n *needs) addVariables(rule policy.Rule, uses []denial.Denial) {
	var given, choices []string
	for _, use := range uses {
		if use.Kind == denial.Variable && !rule.WithholdsSomeOf(use.What) {
			given = append(given, use.What)
		}
	}
	isName := func(entry string) bool { return !strings.HasSuffix(entry, "*") }
	globs := policy.Rule{Env: slices.DeleteFunc(slices.Clone(given), isName)}
	given = slices.DeleteFunc(given, func(entry string) bool { return isName(entry) && globs.Keeps(entry) })
	n.add("env", given...)
	for _, use := range uses {
		if use.Kind == denial.Choice && !(policy.Rule{Env: given}).Keeps(use.What) {
			choices = append(choices, policy.EnvEntry(rule, use.What))
		}
	}
	if choices = sorted(choices); len(choices) > 0 {
		n.choice = []string{
			"Left out: " + strings.Join(choices, ", ") + ", which it may read. Add each to env or to withhold:",
			denial.PolicyLine("env", choices...), denial.PolicyLine("withhold", choices...),
		}
	}
}
