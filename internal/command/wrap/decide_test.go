package wrap

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/internal/command/settings"
	"github.com/plugin-shim/plugin-shim/internal/launch"
	"github.com/plugin-shim/plugin-shim/internal/launch/plugins"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/policy"
)

const aws = "/mirror/registry.terraform.io/hashicorp/aws/5.0.0/linux_amd64/terraform-provider-aws_v5.0.0"

func decide(c settings.Config, nested bool, env ...string) Launch {
	return Decide(c, &exec.Cmd{Path: aws, Env: env}, Facts{Nested: nested})
}

func TestTheTmpdir(t *testing.T) {
	type config = settings.Config
	const packer, tmpfs = plugins.PackerMinPort + "=1", "TMPDIR=/proc/7/root/proc/fs/nfsd"
	run, all := settings.Run{Self: "/bin/shim"}, []policy.Pattern{"*"}
	confining := []policy.Policy{{Rules: []policy.Rule{{Match: all}}}}
	for name, c := range map[string]struct {
		config
		env  string
		want launch.Tmp
	}{
		"run":                      {config{Run: run}, "TMPDIR=/t", launch.KeepIfUsable},
		"run, with a substitute":   {config{Run: run}, "TMPDIR=/proc/1/fd/100/", launch.Private},
		"run, with --dir":          {config{Run: run, Dir: "/d"}, "", launch.Private},
		"run, isolating another":   {config{Run: run, Offline: []policy.Pattern{"other"}}, "", launch.Private},
		"--shared-tmp=false":       {config{Run: run, SharedTmp: settings.No}, "", launch.Private},
		"wrap":                     {config{}, "", launch.Private},
		"--shared-tmp":             {config{SharedTmp: settings.Yes}, "", launch.Shared},
		"--keep-orphans":           {config{KeepOrphans: true}, "", launch.Shared},
		"Packer":                   {config{}, packer, launch.Shared},
		"Packer, told otherwise":   {config{SharedTmp: settings.No}, packer, launch.Private},
		"Packer, confined":         {config{Policies: confining}, packer, launch.Private},
		"Packer, with --tmpfs":     {config{Tmpfs: true}, packer, launch.Tmpfs},
		"below a wrapper's tmpfs":  {config{Tmpfs: true}, tmpfs, launch.Shared},
		"the same, in a namespace": {config{Offline: all}, tmpfs, launch.Tmpfs},
		"below a wrapper's choice": {config{}, tmpfs, launch.Shared},
	} {
		require.Equal(t, c.want, decide(c.config, c.env == tmpfs, c.env).Spec.Tmp, name)
	}
}

func TestTheCommand(t *testing.T) {
	c := settings.Config{Wrapper: []string{"/bin/prlimit", "-n"}}
	s := Decide(c, &exec.Cmd{Path: "plugin", Args: []string{"name", "a"}}, Facts{}).Spec
	require.Equal(t, "/bin/prlimit /bin/prlimit -n ./plugin a", s.Path+" "+strings.Join(s.Args, " "))
	require.Equal(t, [2]string{"plugin", "prlimit"}, [2]string{s.File, s.Through})

	s = Decide(c, &exec.Cmd{Path: "/packer-plugin-x", Args: []string{"x", "describe"}}, Facts{}).Spec
	require.True(t, s.Handshake.None && s.Path == "/bin/prlimit", "a plugin's code never runs without the wrapper")

	require.True(t, decide(settings.Config{}, true).Spec.InPlace)
	require.False(t, decide(settings.Config{Transport: launch.Path}, true).Spec.InPlace)
	require.False(t, decide(settings.Config{Offline: []policy.Pattern{"*"}}, true).Spec.InPlace)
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
	l := decide(whole, false, env...)
	require.Equal(t, []string{"A=1"}, l.Spec.Env)
	require.Equal(t, l, decide(whole.For(plugins.Identify(aws)), false, env...))
}
