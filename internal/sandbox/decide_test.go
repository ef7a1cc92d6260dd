package sandbox

import (
	"cmp"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/internal/sandbox/confine"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/policy"
	"github.com/plugin-shim/plugin-shim/internal/sys/finding"
)

const aws = "/mirror/registry.terraform.io/hashicorp/aws/5.0.0/linux_amd64/terraform-provider-aws_v5.0.0"

func launchOf(env ...string) Launch { return Launch{Path: aws, RealPath: aws, Dir: "/work", Env: env} }

func policyOf(rules ...policy.Rule) policy.Policy { return policy.Policy{File: "p.toml", Rules: rules} }

func matching(patterns ...policy.Pattern) []policy.Pattern { return patterns }

func TestOffline(t *testing.T) {
	c := Settings{Offline: matching("other", "hashicorp/aws")}
	for _, l := range []Launch{
		{Path: aws}, {Path: "/link", RealPath: aws}, {Path: "/bin/sh", Files: []string{aws}}, {Path: aws, Nested: true},
	} {
		d := Decide(c, l)
		require.True(t, d.Offline, l)
		require.Equal(t, []string{"hashicorp/aws"}, d.Matched)
	}
	require.False(t, Decide(c, Launch{Path: "/bin/sh"}).Offline)
}

func TestPolicies(t *testing.T) {
	env := []string{"PATH=/bin", "AWS_KEY=1", "aws_lower=2", "OTHER=3", "PLUGIN_MIN_PORT=4", "PLUGIN_SECRET=5"}
	rule := policy.Rule{
		Match: matching("hashicorp/aws"), Env: []string{"AWS_*"}, Set: []string{"PROXY=outer"}, Read: []string{"/r"},
	}
	loose := policy.Rule{Match: matching("*"), Unconfined: true, Set: []string{"PROXY=inner", "NEW=7"}, Offline: true}
	for name, c := range map[string]struct {
		policies []policy.Policy
		env      string
		confined int
		offline  bool
	}{
		"the first rule": {
			[]policy.Policy{policyOf(rule, loose)}, "PATH=/bin AWS_KEY=1 aws_lower=2 PLUGIN_MIN_PORT=4 PROXY=outer", 1, false,
		},
		"unconfined": {
			[]policy.Policy{policyOf(loose)},
			"PATH=/bin AWS_KEY=1 aws_lower=2 OTHER=3 PLUGIN_MIN_PORT=4 PLUGIN_SECRET=5 PROXY=inner NEW=7", 0, true,
		},
		"a looser inner": {
			[]policy.Policy{policyOf(rule), policyOf(loose)}, "PATH=/bin AWS_KEY=1 aws_lower=2 PLUGIN_MIN_PORT=4 PROXY=outer",
			1, true,
		},
		"a tighter one": {
			[]policy.Policy{policyOf(rule), policyOf(policy.Rule{Match: matching("*")})},
			"PATH=/bin PLUGIN_MIN_PORT=4 PROXY=outer", 2, false,
		},
	} {
		whole := Settings{Policies: c.policies}
		d := Decide(whole, launchOf(env...))
		require.NoError(t, d.Refusal, name)
		require.Equal(t, c.env, strings.Join(d.Env, " "), name)
		require.Len(t, d.Confine, c.confined, name)
		require.Equal(t, c.offline, d.Offline, name)
	}
	require.Equal(t, []confine.Access{{Read: []string{"/r", filepath.Dir(aws)}, Programs: []string{aws}}},
		Decide(Settings{Policies: []policy.Policy{policyOf(rule)}}, launchOf()).Confine)
}

func TestRefusals(t *testing.T) {
	for name, c := range map[string]struct {
		from     string
		launch   Launch
		admitted bool
	}{
		"it matches":                  {"", launchOf(), true},
		"only its argument matches":   {"", Launch{Path: "/bin/sh", Files: []string{aws}}, false},
		"only its link's target does": {"", Launch{Path: "/other", RealPath: aws}, false},
		"from":                        {"/mirror", launchOf(), true},
		"from a relative directory":   {"../mirror", launchOf(), true},
		"from a similar name":         {"/mirr", launchOf(), false},
		"from, through a link":        {"/mirror", Launch{Path: aws, RealPath: "/work/imitation"}, false},
		"from, with no file":          {"/", Launch{Path: aws}, false},
	} {
		d := Decide(Settings{
			Policies: []policy.Policy{policyOf(policy.Rule{Match: matching("hashicorp/aws"), From: c.from})},
		}, c.launch)
		require.Equal(t, c.admitted, d.Refusal == nil, name)
		require.ErrorIs(t, cmp.Or(d.Refusal, finding.ErrNotAllowed), finding.ErrNotAllowed)
	}
}
