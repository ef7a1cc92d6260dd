package sandbox

import (
	"cmp"
	"slices"
	"strings"

	"github.com/plugin-shim/plugin-shim/internal/launch/plugins"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/confine"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/denial"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/policy"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/suggest"
	"github.com/plugin-shim/plugin-shim/internal/sys/environ"
	"github.com/plugin-shim/plugin-shim/internal/sys/finding"
	"github.com/plugin-shim/plugin-shim/internal/sys/paths"
)

// applyPolicies applies the innermost policy first, so that the outer ones have
// the last word on the environment. Only the executed file's name counts here:
// an argument must not earn a plugin another's rights.
func (d *Decision) applyPolicies(policies []policy.Policy, l Launch) (layers []denial.Layer, err error) {
	unfiltered, cookie := d.Env, otherCookie(l)
	for _, p := range slices.Backward(policies) {
		rule, ok := p.RuleFor(d.Plugin)
		if !ok {
			remedy := "to admit it, add the three lines [[plugin]], match = " + suggest.Quote(suggest.Match(d.Plugin)) +
				" and connect = []"
			return nil, d.refuse("no rule in "+p.File+" matches it", remedy)
		}
		layer := denial.NewLayer(p, rule, l.Dir)
		rule = layer.Rule
		if rule.From+rule.UnsetInFrom != "" {
			if err := d.checkFrom(rule, "the rule at "+p.Where(rule.Line), l); err != nil {
				return nil, err
			}
			d.Path = l.RealPath // a link could be changed after this check
		}
		if !rule.Unconfined {
			d.Env = environ.Keep(d.Env, func(key string) bool { return keeps(rule, key, cookie) })
			readable := slices.Concat(rule.Read, policy.PackageOf(l.RealPath))
			d.Confine = append(d.Confine, confine.Access{Read: readable, Write: rule.Write})
			d.Create = append(d.Create, rule.Create...)
			layers = slices.Insert(layers, 0, layer)
			if rule.SeesDenials() {
				layers[0].Undecided = undecided(rule, unfiltered, cookie)
			}
		}
		d.Env = environ.With(d.Env, rule.Set...)
		d.Offline = d.Offline || rule.Offline
		d.Rules = slices.Insert(d.Rules, 0, rule)
	}
	return layers, nil
}

func (d *Decision) refuse(why, remedy string) error {
	cause := d.Plugin.Name() + " was not started, as " + why
	return &finding.Finding{Kind: finding.ErrNotAllowed, Cause: cause, Remedy: remedy}
}

// checkFrom refuses a file from another directory, and a link to another plugin in the same one.
func (d *Decision) checkFrom(rule policy.Rule, where string, l Launch) error {
	from, actual := paths.InDir(l.Dir, rule.From), d.Plugin.As(plugins.Identify(l.RealPath))
	switch {
	case rule.UnsetInFrom != "":
		return d.refuse(where+" wants it from a directory in $"+rule.UnsetInFrom+", which is not set",
			"set that variable")
	case !paths.Contains(from, l.RealPath):
		return d.refuse(where+" wants it from "+from+" and its file is "+cmp.Or(l.RealPath, "missing"),
			"install it there, or change the rule's from")
	case !rule.Matches(actual), d.Plugin.Source() != "" && actual.Source() != d.Plugin.Source():
		return d.refuse(where+" has a from, and its file is a link to another plugin, "+l.RealPath, "install it again")
	}
	return nil
}

// otherCookie returns the name of the magic cookie of a host that shim does not know,
// or "". A variable that the host itself was started with is not a cookie.
func otherCookie(l Launch) string {
	key := plugins.OtherCookie(l.Env)
	switch {
	case l.HostEnv == nil: // without the host's own environment, only a name like Vault's or Nomad's tells
		if !strings.Contains(key, "PLUGIN") {
			return ""
		}
	case environ.Get(l.HostEnv, key) != "":
		return ""
	}
	return key
}
