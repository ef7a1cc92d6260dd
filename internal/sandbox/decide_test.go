package sandbox

import (
	"cmp"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/internal/launch"
	"github.com/plugin-shim/plugin-shim/internal/launch/options"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/confine"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/policy"
	"github.com/plugin-shim/plugin-shim/internal/sys/finding"
)

const aws = "/mirror/registry.terraform.io/hashicorp/aws/5.0.0/linux_amd64/terraform-provider-aws_v5.0.0"

// asked is a host's request for a plugin whose files need not exist.
type asked struct {
	Path, RealPath, Dir string
	Args, Env, HostEnv  []string
}

func launchOf(env ...string) asked { return asked{Path: aws, RealPath: aws, Dir: "/work", Env: env} }

// decided is a Sandbox after Decide, with the environment and file that it has chosen, and its error.
type decided struct {
	*Sandbox
	Env     []string
	Path    string
	Refusal error
}

func decide(a asked, offline []string, policies ...policy.Policy) decided {
	cmd := &exec.Cmd{Path: a.Path, Args: a.Args, Env: a.Env}
	spec := launch.NewSpec(cmd, options.Options{Offline: offline}, launch.Host{Env: a.HostEnv})
	s := &Sandbox{Spec: spec, Policies: policies, file: a.RealPath, dir: a.Dir}
	err := s.decide()
	return decided{s, spec.Env, spec.Path, err}
}

func policyOf(rules ...policy.Rule) policy.Policy { return policy.Policy{File: "p.toml", Rules: rules} }

func matching(patterns ...policy.Pattern) []policy.Pattern { return patterns }

// installed returns a command line of a shell that starts a provider which exists.
func installed(t *testing.T) []string {
	file := t.TempDir() + aws
	require.NoError(t, os.MkdirAll(filepath.Dir(file), 0o700))
	require.NoError(t, os.WriteFile(file, nil, 0o600))
	return []string{"sh", "-c", "exec " + file}
}

func TestOffline(t *testing.T) {
	patterns := []string{"other", "hashicorp/aws"}
	for _, l := range []asked{{Path: aws}, {Path: "/link", RealPath: aws}, {Path: "/bin/sh", Args: installed(t)}} {
		d := decide(l, patterns)
		require.True(t, d.Offline, l)
		require.Equal(t, []string{"hashicorp/aws"}, d.Matched)
	}
	require.False(t, decide(asked{Path: "/bin/sh"}, patterns).Offline)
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
		d := decide(launchOf(env...), nil, c.policies...)
		require.NoError(t, d.Refusal, name)
		require.Equal(t, c.env, strings.Join(d.Env, " "), name)
		require.Len(t, d.Confine, c.confined, name)
		require.Equal(t, c.offline, d.Offline, name)
	}
	require.Equal(t, []confine.Access{{Read: []string{"/r", filepath.Dir(aws)}, Programs: []string{aws}}},
		decide(launchOf(), nil, policyOf(rule)).Confine)
}

func TestRefusals(t *testing.T) {
	for name, c := range map[string]struct {
		from     string
		launch   asked
		admitted bool
	}{
		"it matches":                  {"", launchOf(), true},
		"only its argument matches":   {"", asked{Path: "/bin/sh", Args: installed(t)}, false},
		"only its link's target does": {"", asked{Path: "/other", RealPath: aws}, false},
		"from":                        {"/mirror", launchOf(), true},
		"from a relative directory":   {"../mirror", launchOf(), true},
		"from a similar name":         {"/mirr", launchOf(), false},
		"from, through a link":        {"/mirror", asked{Path: aws, RealPath: "/work/imitation"}, false},
		"from, with no file":          {"/", asked{Path: aws}, false},
	} {
		d := decide(c.launch, nil, policyOf(policy.Rule{Match: matching("hashicorp/aws"), From: c.from}))
		require.Equal(t, c.admitted, d.Refusal == nil, name)
		require.ErrorIs(t, cmp.Or(d.Refusal, finding.ErrNotAllowed), finding.ErrNotAllowed)
	}
}
