package doctor

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/plugin-shim/plugin-shim/internal/config"
	"github.com/plugin-shim/plugin-shim/internal/confine"
	"github.com/plugin-shim/plugin-shim/internal/environ"
	"github.com/plugin-shim/plugin-shim/internal/hosts"
	"github.com/plugin-shim/plugin-shim/internal/inspect"
	"github.com/plugin-shim/plugin-shim/internal/policy"
	"github.com/plugin-shim/plugin-shim/internal/shortdir"
)

// rules says what each policy gives a plugin.
func (v *visit) rules(d policy.Decision) (rules []Rule) {
	if d.Refusal != nil {
		return nil
	}
	for i, rule := range d.Rules {
		shown := Rule{File: v.Policies[i].File, Line: rule.Line, Confined: !rule.Unconfined, Set: keys(rule.Set), Read: rule.Read, Write: rule.Write}
		shown.Env = keys(environ.Keep(os.Environ(), rule.Keeps))
		rules = append(rules, shown)
	}
	return rules
}

func keys(env []string) (names []string) {
	for _, entry := range env {
		names = append(names, environ.Key(entry))
	}
	return slices.Sorted(slices.Values(names))
}

// checkPolicies says what the kernel can't enforce, and which rules may not do
// what their author meant.
func (v *visit) checkPolicies(plugins []Plugin) (checks []Check) {
	if v.Confines() {
		checks = append(checks, checkLandlock())
	}
	for _, p := range v.Policies {
		var warnings []Check
		for i, rule := range p.Rules {
			warnings = slices.Concat(warnings, shadowed(p, i), v.overreach(p, rule, plugins))
		}
		if len(warnings) == 0 {
			warnings = []Check{{Name: "policy", Status: OK, Detail: fmt.Sprintf("%s has %d rules", p.File, len(p.Rules))}}
		}
		checks = append(checks, warnings...)
	}
	return checks
}

func checkLandlock() Check {
	const name = "Landlock"
	version, err := confine.Version()
	if err != nil {
		return problem(name, Fail, err)
	}
	if gaps := confine.Gaps(version); len(gaps) > 0 {
		return Check{
			Name: name, Status: Warn, Remedy: "a later kernel closes these gaps",
			Detail: fmt.Sprintf("this kernel has version %d, under which a confined plugin can still %s", version, strings.Join(gaps, "; ")),
		}
	}
	return Check{Name: name, Status: OK, Detail: fmt.Sprintf("version %d, which enforces all of a policy", version)}
}

func shadowed(p config.Policy, i int) (checks []Check) {
	for _, pattern := range p.Rules[i].Match {
		first := slices.IndexFunc(p.Rules[:i], func(earlier config.Rule) bool {
			return slices.ContainsFunc(earlier.Match, func(other config.Pattern) bool { return other.Covers(pattern) })
		})
		if first >= 0 {
			checks = append(checks, Check{
				Name: "policy", Status: Warn, Remedy: "the first rule that matches applies, so put the narrower one first",
				Detail: fmt.Sprintf("%s: %q never applies, as the rule at line %d shadows it", p.Where(p.Rules[i].Line), pattern, p.Rules[first].Line),
			})
		}
	}
	return checks
}

// overreach names what a rule lets its plugins change, though that would undo the policy.
func (v *visit) overreach(p config.Policy, rule config.Rule, plugins []Plugin) []Check {
	var dirs, others []string
	for _, plugin := range plugins {
		if applied, _ := p.RuleFor(hosts.Identify(plugin.Path)); slices.Equal(applied.Match, rule.Match) {
			dirs = append(dirs, cmp.Or(plugin.dir, "."))
		}
	}
	if len(dirs) == 0 {
		dirs = []string{"."}
	} else if len(dirs) == 1 { // a plugin may change its own file
		plugins = slices.DeleteFunc(slices.Clone(plugins), func(plugin Plugin) bool {
			applied, _ := p.RuleFor(hosts.Identify(plugin.Path))
			return slices.Equal(applied.Match, rule.Match)
		})
	}
	canChange := func(file string) bool {
		// It is enough to be able to replace a link on the way.
		given, _ := filepath.Abs(file)
		realPath, _ := inspect.RealPath(file)
		return slices.ContainsFunc(dirs, func(dir string) bool {
			dir, _ = inspect.RealPath(dir)
			return slices.ContainsFunc(rule.Write, func(path string) bool {
				return policy.Contains(policy.InDir(dir, path), given) || policy.Contains(policy.InDir(dir, path), realPath)
			})
		})
	}
	for _, plugin := range plugins {
		if plugin.Format != "" && canChange(plugin.Path) {
			others = append(others, "the file of "+plugin.row().Name)
		}
	}
	tmp := shortdir.FromEnv()
	tmp.Dir = v.Dir
	for _, guarded := range [][2]string{{p.File, "the policy"}, {v.Run.Self, "shim"}, {tmp.Wanted(), "other plugins' temp files"}} {
		if canChange(guarded[0]) {
			others = append(others, guarded[1])
		}
	}
	switch {
	case rule.Unconfined:
		others = []string{"anything, the policy and other plugins' files too"}
	case len(others) == 0:
		return nil
	}
	return []Check{{
		Name: "policy", Status: Warn, Detail: p.Where(rule.Line) + ": the rule lets a plugin change " + strings.Join(others, ", "),
		Remedy: "confine it to a narrower write, or keep those elsewhere (for providers, set TF_DATA_DIR)",
	}}
}
