package sandbox

import (
	"cmp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/internal/command/settings"
	"github.com/plugin-shim/plugin-shim/internal/launch/hosts"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/confine"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/policy"
	"github.com/plugin-shim/plugin-shim/internal/sys/finding"
)

const aws = "/mirror/registry.terraform.io/hashicorp/aws/5.0.0/linux_amd64/terraform-provider-aws_v5.0.0"

var underRun = settings.Run{Self: "/bin/shim"}

func launch(env ...string) Launch { return Launch{Path: aws, RealPath: aws, Dir: "/work", Env: env} }

func policyOf(rules ...policy.Rule) policy.Policy { return policy.Policy{File: "p.toml", Rules: rules} }

func matching(patterns ...policy.Pattern) []policy.Pattern { return patterns }

func TestTheTmpdir(t *testing.T) {
	packer, nested := launch(hosts.PackerMinPort+"=1"), Launch{Path: aws, Nested: true, Env: []string{"TMPDIR=/proc/7/root/proc/fs/nfsd"}}
	confining := []policy.Policy{policyOf(policy.Rule{Match: matching("*")})}
	for name, c := range map[string]struct {
		settings.Config
		Launch
		want Tmp
	}{
		"run":                      {settings.Config{Run: underRun}, launch("TMPDIR=/t"), KeepIfUsable},
		"run, with a substitute":   {settings.Config{Run: underRun}, launch("TMPDIR=/proc/1/fd/100/"), Private},
		"run, with --dir":          {settings.Config{Run: underRun, Dir: "/d"}, launch(), Private},
		"run, isolating another":   {settings.Config{Run: underRun, Offline: matching("other")}, launch(), Private},
		"--shared-tmp=false":       {settings.Config{Run: underRun, SharedTmp: settings.No}, launch(), Private},
		"wrap":                     {settings.Config{}, launch(), Private},
		"--shared-tmp":             {settings.Config{SharedTmp: settings.Yes}, launch(), Shared},
		"--keep-orphans":           {settings.Config{KeepOrphans: true}, launch(), Shared},
		"Packer":                   {settings.Config{}, packer, Shared},
		"Packer, told otherwise":   {settings.Config{SharedTmp: settings.No}, packer, Private},
		"Packer, confined":         {settings.Config{Policies: confining}, packer, Private},
		"Packer, with --tmpfs":     {settings.Config{Tmpfs: true}, packer, Tmpfs},
		"below a wrapper's tmpfs":  {settings.Config{Tmpfs: true}, nested, Shared},
		"the same, in a namespace": {settings.Config{Offline: matching("*")}, nested, Tmpfs},
		"below a wrapper's choice": {settings.Config{}, nested, Shared},
	} {
		require.Equal(t, c.want, Resolve(c.Config, c.Launch).Tmp, name)
	}
}

func TestOffline(t *testing.T) {
	c := settings.Config{Offline: matching("other", "hashicorp/aws"), Wrapper: []string{"/bin/env"}}
	for _, l := range []Launch{{Path: aws}, {Path: "/link", RealPath: aws}, {Path: "/bin/sh", Files: []string{aws}}, {Path: aws, Nested: true}} {
		d := Resolve(c, l)
		require.True(t, d.Offline && !d.InPlace, l)
		require.Equal(t, []string{"hashicorp/aws"}, d.Matched)
	}
	require.False(t, Resolve(c, Launch{Path: "/bin/sh", Args: []string{"sh", "other"}}).Offline)
}

func TestTheCommand(t *testing.T) {
	c := settings.Config{Wrapper: []string{"/bin/prlimit", "-n"}}
	d := Resolve(c, Launch{Path: "plugin", Args: []string{"name", "a"}})
	require.Equal(t, "/bin/prlimit /bin/prlimit -n ./plugin a", d.Path+" "+strings.Join(d.Args, " "))
	require.Equal(t, [2]string{"plugin", "prlimit"}, [2]string{d.File, d.Through})

	d = Resolve(c, Launch{Path: "/packer-plugin-x", Args: []string{"x", "describe"}})
	require.True(t, d.Handshake.None && d.Path == "/packer-plugin-x", "a wrapper gets only launches")

	require.True(t, Resolve(settings.Config{}, Launch{Path: aws, Nested: true}).InPlace)
	require.False(t, Resolve(settings.Config{Transport: settings.Path}, Launch{Path: aws, Nested: true}).InPlace)
}

func TestPolicies(t *testing.T) {
	env := []string{"PATH=/bin", "AWS_KEY=1", "aws_lower=2", "OTHER=3", "PLUGIN_MIN_PORT=4", "PLUGIN_SECRET=5", "SHIM_INTERNAL_SETTINGS=6"}
	rule := policy.Rule{Match: matching("hashicorp/aws"), Env: []string{"AWS_*"}, Set: []string{"PROXY=outer"}, Read: []string{"/r"}}
	loose := policy.Rule{Match: matching("*"), Unconfined: true, Set: []string{"PROXY=inner", "NEW=7"}, Offline: true}
	for name, c := range map[string]struct {
		policies []policy.Policy
		env      string
		confined int
		offline  bool
	}{
		"the first rule": {[]policy.Policy{policyOf(rule, loose)}, "PATH=/bin AWS_KEY=1 aws_lower=2 PLUGIN_MIN_PORT=4 PROXY=outer", 1, false},
		"unconfined":     {[]policy.Policy{policyOf(loose)}, "PATH=/bin AWS_KEY=1 aws_lower=2 OTHER=3 PLUGIN_MIN_PORT=4 PLUGIN_SECRET=5 PROXY=inner NEW=7", 0, true},
		"a looser inner": {[]policy.Policy{policyOf(rule), policyOf(loose)}, "PATH=/bin AWS_KEY=1 aws_lower=2 PLUGIN_MIN_PORT=4 PROXY=outer", 1, true},
		"a tighter one":  {[]policy.Policy{policyOf(rule), policyOf(policy.Rule{Match: matching("*")})}, "PATH=/bin PLUGIN_MIN_PORT=4 PROXY=outer", 2, false},
	} {
		whole := settings.Config{Policies: c.policies}
		d := Resolve(whole, launch(env...))
		require.NoError(t, d.Refusal, name)
		require.Equal(t, c.env, strings.Join(d.Env, " "), name)
		require.Len(t, d.Confine, c.confined, name)
		require.Equal(t, c.offline, d.Offline, name)
		require.Equal(t, d, Resolve(whole.For(hosts.Identify(aws)), launch(env...)), "the watcher passes on enough")
	}
	require.Equal(t, []confine.Access{{Read: []string{"/r"}, Programs: []string{aws}}}, Resolve(settings.Config{Policies: []policy.Policy{policyOf(rule)}}, launch()).Confine)
}

func TestRefusals(t *testing.T) {
	for name, c := range map[string]struct {
		from     string
		launch   Launch
		admitted bool
	}{
		"it matches":                  {"", launch(), true},
		"only its argument matches":   {"", Launch{Path: "/bin/sh", Files: []string{aws}}, false},
		"only its link's target does": {"", Launch{Path: "/other", RealPath: aws}, false},
		"from":                        {"/mirror", launch(), true},
		"from a relative directory":   {"../mirror", launch(), true},
		"from a similar name":         {"/mirr", launch(), false},
		"from, through a link":        {"/mirror", Launch{Path: aws, RealPath: "/work/imitation"}, false},
		"from, with no file":          {"/", Launch{Path: aws}, false},
	} {
		d := Resolve(settings.Config{Policies: []policy.Policy{policyOf(policy.Rule{Match: matching("hashicorp/aws"), From: c.from})}}, c.launch)
		require.Equal(t, c.admitted, d.Refusal == nil, name)
		require.ErrorIs(t, cmp.Or(d.Refusal, finding.ErrNotAllowed), finding.ErrNotAllowed)
	}
}
