package doctor

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/plugin-shim/plugin-shim/internal/launch/hosts"
	"github.com/plugin-shim/plugin-shim/internal/sandbox"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/confine"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/draft"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/policy"
	"github.com/plugin-shim/plugin-shim/internal/sys/environ"
	"github.com/plugin-shim/plugin-shim/internal/sys/finding"
	"github.com/plugin-shim/plugin-shim/internal/sys/paths"
)

// rules says what each policy gives a plugin.
func (e *examiner) rules(box *sandbox.Sandbox) (rules []RuleView) {
	for i, rule := range box.Rules {
		shown := show(e.Policies[i], rule, box.Spec.Cmd.Dir)
		if shown.Confined {
			shown.Sockets = strings.Join(box.Confine[0].Sockets, "")
		}
		rules = append(rules, shown)
	}
	return rules
}

func show(p policy.Policy, rule policy.Rule, dir string) RuleView {
	shown := RuleView{
		File: p.File, Line: rule.Line, Confined: !rule.Unconfined, Set: keys(rule.Set), Read: rule.Read, Write: rule.Write,
		Create: rule.Create,
	}
	shown.Denials, shown.Ignore = string(rule.Denials), rule.Ignore
	if rule.HasConnect {
		shown.Connect = append([]string{}, rule.Connect...)
	}
	shown.Withhold = slices.Concat(rule.Top.Withhold, rule.Withhold)
	shown.Env = keys(environ.Keep(os.Environ(), rule.Keeps))
	for _, path := range slices.Concat(rule.Read, rule.Write) {
		if _, err := os.Stat(paths.InDir(dir, path)); errors.Is(err, os.ErrNotExist) && !slices.Contains(rule.Create, path) {
			shown.Missing = append(shown.Missing, path)
		}
	}
	return shown
}

// listRules shows every rule, for when there is no plugin to show them by.
func (e *examiner) listRules() (lines []string) {
	for _, p := range e.Policies {
		for _, rule := range p.Rules {
			var patterns []string
			for _, pattern := range rule.Match {
				patterns = append(patterns, strconv.Quote(string(pattern)))
			}
			lines = append(lines, "match = "+strings.Join(patterns, ", "))
			for _, line := range show(p, rule, "").lines() {
				lines = append(lines, "  "+line)
			}
		}
	}
	return lines
}

func keys(env []string) (names []string) {
	for _, entry := range env {
		names = append(names, environ.Key(entry))
	}
	return slices.Sorted(slices.Values(names))
}

// checkPolicies says what the kernel can't enforce, and which rules may not do
// what their author meant.
func (e *examiner) checkPolicies(all []PluginCheck) (checks []Check) {
	if e.Confines() {
		checks = append(checks, checkLandlock(confine.Version()))
	}
	for _, p := range e.Policies {
		var warnings []Check
		for i, rule := range p.Rules {
			warnings = slices.Concat(warnings, shadowed(p, i), policyWarnings(e.review(p, rule, all)))
			warnings = append(warnings, checkVariables(p, rule, all)...)
		}
		warnings = slices.Concat(warnings, policyWarnings(draft.Review(p, ".")), policyWarnings(draft.OpenNetworks(p)))
		if len(warnings) == 0 {
			warnings = []Check{{Name: "policy", Status: OK, Detail: p.File + " is valid"}}
		}
		checks = append(checks, warnings...)
	}
	return checks
}

func checkLandlock(version int, err error) Check {
	const name = "Landlock"
	if err != nil {
		return problem(name, Fail, err)
	}
	if gaps := confine.Gaps(version); len(gaps) > 0 {
		detail := fmt.Sprintf("this kernel has version %d, under which a confined plugin can still %s", version,
			strings.Join(gaps, "; "))
		if version == 1 {
			detail += ". A rename between two directories fails with EXDEV, even if both are writable"
		}
		return Check{Name: name, Status: Warn, Detail: detail, Remedy: "a later kernel closes these gaps"}
	}
	return Check{Name: name, Status: OK, Detail: fmt.Sprintf("version %d, which enforces all of a policy", version)}
}

func shadowed(p policy.Policy, i int) (checks []Check) {
	for _, pattern := range p.Rules[i].Match {
		first := slices.IndexFunc(p.Rules[:i], func(earlier policy.Rule) bool {
			return slices.ContainsFunc(earlier.Match, func(other policy.Pattern) bool { return other.Covers(pattern) })
		})
		if first >= 0 {
			checks = append(checks, Check{
				Name: "policy", Status: Warn, Remedy: "the first rule that matches applies, so put the narrower one first",
				Detail: fmt.Sprintf("%s: %q never applies, as the rule at line %d shadows it", p.Where(p.Rules[i].Line), pattern,
					p.Rules[first].Line),
			})
		}
	}
	return checks
}

func policyWarnings(warnings []error) (checks []Check) {
	for _, warning := range warnings {
		checks = append(checks, problem("policy", Warn, warning))
	}
	return checks
}

// applies reports whether rule is the one that p has for a plugin.
func applies(p policy.Policy, rule policy.Rule, plugin PluginCheck) bool {
	applied, _ := p.RuleFor(hosts.Identify(plugin.Path))
	return slices.Equal(applied.Match, rule.Match)
}

// review looks at a rule from the directories of the plugins that it applies to.
func (e *examiner) review(p policy.Policy, rule policy.Rule, all []PluginCheck) (warnings []error) {
	if rule.Unconfined {
		return draft.Overreach(p, rule, []string{"anything, the policy and other plugins' files too"})
	}
	var dirs, things []string
	for _, plugin := range all {
		if applies(p, rule, plugin) {
			dirs = append(dirs, cmp.Or(plugin.dir, "."))
		}
	}
	isAlone := len(dirs) == 1 // a plugin may change its own file
	if len(dirs) == 0 {
		dirs = []string{"."}
	}
	for _, dir := range slices.Compact(dirs) {
		dir, _ = paths.RealPath(dir)
		for _, plugin := range all {
			if plugin.Format != "" && (!isAlone || !applies(p, rule, plugin)) && draft.Reaches(rule.Write, dir, plugin.Path) {
				things = append(things, "the file of "+plugin.row().Name)
			}
		}
		things = append(things, draft.Guarded(e.Temp(), p, rule, dir)...)
	}
	if dir, _ := paths.RealPath(dirs[0]); !e.Tmpfs && draft.Reaches(rule.Read, dir, draft.TempDir(e.Temp())) {
		warnings = append(warnings, &finding.Finding{
			Cause:  p.Where(rule.Line) + ": the rule lets a plugin read other plugins' temp files",
			Remedy: "confine it to a narrower read, or move them with --dir or --tmpfs",
		})
	}
	var distinct []string
	for _, thing := range things {
		if !slices.Contains(distinct, thing) {
			distinct = append(distinct, thing)
		}
	}
	return slices.Concat(warnings, draft.Overreach(p, rule, distinct), draft.Foresee(p, rule, dirs[0]))
}
