package wrap

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/internal/command/settings"
	"github.com/plugin-shim/plugin-shim/internal/launch"
	"github.com/plugin-shim/plugin-shim/internal/launch/hosts"
	"github.com/plugin-shim/plugin-shim/internal/launch/options"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/policy"
)

const aws = "/mirror/registry.terraform.io/hashicorp/aws/5.0.0/linux_amd64/terraform-provider-aws_v5.0.0"

func specOf(c settings.Config, cmd *exec.Cmd, nested bool) *launch.Spec {
	spec, _, _ := Decide(c, cmd, launch.Host{Nested: nested})
	return spec
}

func decide(c settings.Config, nested bool, env ...string) *launch.Spec {
	return specOf(c, &exec.Cmd{Path: aws, Env: env}, nested)
}

func with(o options.Options) settings.Config { return settings.Config{Options: o} }

func TestTheTmpdir(t *testing.T) {
	type flags = options.Options
	const packer, tmpfs = hosts.PackerMinPort + "=1", "TMPDIR=/proc/7/root/proc/fs/nfsd"
	inRun := func(o flags) settings.Config {
		return settings.Config{Options: o, Run: settings.Run{Self: "/bin/shim"}}
	}
	confining := settings.Config{Policies: []policy.Policy{{Rules: []policy.Rule{{Match: []policy.Pattern{"*"}}}}}}
	for name, c := range map[string]struct {
		settings.Config
		env  string
		want launch.Tmp
	}{
		"run":                      {inRun(flags{}), "TMPDIR=/t", launch.KeepIfUsable},
		"run, with a substitute":   {inRun(flags{}), "TMPDIR=/proc/1/fd/100/", launch.Private},
		"run, with --dir":          {inRun(flags{Dir: "/d"}), "", launch.Private},
		"run, isolating another":   {inRun(flags{Offline: []string{"other"}}), "", launch.Private},
		"--shared-tmp=false":       {inRun(flags{SharedTmp: options.Off}), "", launch.Private},
		"wrap":                     {with(flags{}), "", launch.Private},
		"--shared-tmp":             {with(flags{SharedTmp: options.On}), "", launch.Shared},
		"--keep-orphans":           {with(flags{KeepOrphans: true}), "", launch.Shared},
		"Packer":                   {with(flags{}), packer, launch.Shared},
		"Packer, told otherwise":   {with(flags{SharedTmp: options.Off}), packer, launch.Private},
		"Packer, confined":         {confining, packer, launch.Private},
		"Packer, with --tmpfs":     {with(flags{Tmpfs: true}), packer, launch.Tmpfs},
		"below a wrapper's tmpfs":  {with(flags{Tmpfs: true}), tmpfs, launch.Shared},
		"the same, in a namespace": {with(flags{Offline: []string{"*"}}), tmpfs, launch.Tmpfs},
		"below a wrapper's choice": {with(flags{}), tmpfs, launch.Shared},
	} {
		require.Equal(t, c.want, decide(c.Config, c.env == tmpfs, c.env).Tmp(), name)
	}
}

func TestTheCommand(t *testing.T) {
	c := with(options.Options{Wrapper: []string{"/bin/prlimit", "-n"}})
	s := specOf(c, &exec.Cmd{Path: "plugin", Args: []string{"name", "a"}}, false)
	path, args := s.CommandLine()
	require.Equal(t, "/bin/prlimit /bin/prlimit -n ./plugin a", path+" "+strings.Join(args, " "))
	file, through := s.Subject()
	require.Equal(t, [2]string{"plugin", "prlimit"}, [2]string{file, through})

	s = specOf(c, &exec.Cmd{Path: "/packer-plugin-x", Args: []string{"x", "describe"}}, false)
	path, _ = s.CommandLine()
	require.True(t, s.OnlyDescribes() && path == "/bin/prlimit", "a plugin's code never runs without the wrapper")

	require.True(t, decide(settings.Config{}, true).InPlace())
	require.False(t, decide(with(options.Options{Transport: options.Path}), true).InPlace())
	require.False(t, decide(with(options.Options{Offline: []string{"*"}}), true).InPlace())
}

func TestTheWatcherPassesOnEnoughAndThePluginGetsNoneOfIt(t *testing.T) {
	rule := func(match policy.Pattern) policy.Rule {
		return policy.Rule{Match: []policy.Pattern{match}, Env: []string{"*"}}
	}
	whole := settings.Config{
		Policies: []policy.Policy{
			{Rules: []policy.Rule{rule("a/b"), rule("hashicorp/aws")}}, {Rules: []policy.Rule{rule("*")}},
		},
	}
	env := []string{"A=1", settings.MessageVar + "=2"}
	cmd := &exec.Cmd{Path: aws, Env: env}
	spec, box, err := Decide(whole, cmd, launch.Host{})
	require.NoError(t, err)
	require.Equal(t, []string{"A=1"}, spec.Env)
	_, narrowed, err := Decide(whole.For(hosts.Identify(aws)), cmd, launch.Host{})
	require.NoError(t, err)
	require.Equal(t, box.Rules, narrowed.Rules)
	require.Equal(t, box.Confine, narrowed.Confine)
}
