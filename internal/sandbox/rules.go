package sandbox

import (
	"cmp"
	"slices"
	"strings"

	"github.com/plugin-shim/plugin-shim/internal/launch/hosts"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/confine"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/denial"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/policy"
	"github.com/plugin-shim/plugin-shim/internal/sys/environ"
	"github.com/plugin-shim/plugin-shim/internal/sys/finding"
	"github.com/plugin-shim/plugin-shim/internal/sys/paths"
)

// applyPolicies applies the innermost policy first, so that the outer ones have
// the last word on the environment. Only the executed file's name counts here:
// an argument must not earn a plugin another's rights.
func (s *Sandbox) applyPolicies() (layers []denial.Layer, err error) {
	cookie := s.otherCookie()
	for _, p := range slices.Backward(s.Policies) {
		rule, ok := p.RuleFor(s.plugin)
		if !ok {
			remedy := "to admit it, add the three lines [[plugin]], match = " + denial.Quote(denial.MatchFor(s.plugin)) +
				" and connect = []"
			return nil, s.refuse("no rule in "+p.File+" matches it", remedy)
		}
		layer := denial.NewLayer(p, rule, s.dir)
		rule = layer.Rule
		if rule.From+rule.UnsetInFrom != "" {
			if err := s.checkFrom(rule, "the rule at "+p.Where(rule.Line)); err != nil {
				return nil, err
			}
			s.Spec.Path = s.file // a link could be changed after this check
		}
		if !rule.Unconfined {
			s.Spec.Env = environ.Keep(s.Spec.Env, func(key string) bool { return keeps(rule, key, cookie) })
			readable := slices.Concat(rule.Read, policy.PackageOf(s.file))
			s.Confine = append(s.Confine, confine.Access{Read: readable, Write: rule.Write})
			s.create = append(s.create, rule.Create...)
			layers = slices.Insert(layers, 0, layer)
			if rule.SeesDenials() {
				layers[0].Undecided = undecided(rule, s.unfiltered, cookie)
			}
		}
		s.Spec.Env = environ.With(s.Spec.Env, rule.Set...)
		s.Offline = s.Offline || rule.Offline
		s.Rules = slices.Insert(s.Rules, 0, rule)
	}
	return layers, nil
}

func (s *Sandbox) refuse(why, remedy string) error {
	cause := s.plugin.Name() + " was not started, as " + why
	return &finding.Finding{Kind: finding.ErrNotAllowed, Cause: cause, Remedy: remedy}
}

// checkFrom refuses a file from another directory, and a link to another plugin in the same one.
func (s *Sandbox) checkFrom(rule policy.Rule, where string) error {
	from, actual := paths.InDir(s.dir, rule.From), s.plugin.As(hosts.Identify(s.file))
	switch {
	case rule.UnsetInFrom != "":
		return s.refuse(where+" wants it from a directory in $"+rule.UnsetInFrom+", which is not set",
			"set that variable")
	case !paths.Contains(from, s.file):
		return s.refuse(where+" wants it from "+from+" and its file is "+cmp.Or(s.file, "missing"),
			"install it there, or change the rule's from")
	case !rule.Matches(actual), s.plugin.Source() != "" && actual.Source() != s.plugin.Source():
		return s.refuse(where+" has a from, and its file is a link to another plugin, "+s.file, "install it again")
	}
	return nil
}

// otherCookie returns the name of the magic cookie of a host that shim does not know,
// or "". A variable that the host itself was started with is not a cookie.
func (s *Sandbox) otherCookie() string {
	key := hosts.OtherCookie(s.unfiltered)
	switch {
	case s.Spec.Host.Env == nil: // without the host's own environment, only a name like Vault's or Nomad's tells
		if !strings.Contains(key, "PLUGIN") {
			return ""
		}
	case environ.Get(s.Spec.Host.Env, key) != "":
		return ""
	}
	return key
}
