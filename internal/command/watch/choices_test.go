package watch

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/internal/intercept"
	"github.com/plugin-shim/plugin-shim/internal/launch/hosts"
)

var (
	byDefault = mode{}
	following = mode{follow: true}
	isolating = mode{follow: true, enforces: true}

	port        = []string{"PLUGIN_MIN_PORT=1"}
	pluginMarks = []string{"PLUGIN_MIN_PORT=1", "PLUGIN_PROTOCOL_VERSIONS=1"}
	tfMarks     = []string{"PLUGIN_MIN_PORT=1", "TF_PLUGIN_MAGIC_COOKIE=c"}

	known, presumed      = process{kind: hosts.Known}, process{kind: hosts.Presumed}
	terragrunt, frontEnd = process{kind: hosts.Terragrunt}, process{kind: hosts.FrontEnd}
	shell                = target{path: "/bin/sh"}
	provider             = target{path: "terraform-provider-x", marks: tfMarks}
	goHostsWrap          = target{args: []string{"shim", "wrap", "--channel=3", "--tmpfs", "--", "p"}}
	helper               = target{args: []string{"shim", "internal-helper", "3"}}
)

const (
	keep, letGo, kill, restart = intercept.Keep, intercept.LetGo, intercept.Kill, intercept.Restart
)

func TestEntering(t *testing.T) {
	for name, c := range map[string]struct {
		mode
		parent process
		target
		wrap   bool
		action intercept.Action
	}{
		"a provider":                          {isolating, known, provider, true, letGo},
		"a provider that claims to be a host": {isolating, known, target{kind: hosts.Known, marks: tfMarks}, true, letGo},
		"a provider with exported marks": {
			isolating, process{kind: hosts.Known, marks: tfMarks}, provider, true, letGo,
		},
		"a built-in with exported marks": {
			isolating, process{kind: hosts.Known, marks: tfMarks},
			target{args: []string{"x", "execute"}, sameFile: true, marks: tfMarks}, true, letGo,
		},
		"an old host's provider": {isolating, presumed, provider, true, letGo},
		"Packer's describe": {
			isolating, known, target{path: "packer-plugin-x", args: []string{"x", "describe"}}, true, letGo,
		},
		"a provisioner":             {isolating, known, shell, false, letGo},
		"a provisioner with a port": {isolating, known, target{marks: port}, false, letGo},
		"a provisioner below a front end": {
			following, process{kind: hosts.Known, belowFrontEnd: true}, shell, false, letGo,
		},
		"a host's own restart":              {byDefault, known, target{kind: hosts.Known, sameFile: true}, false, keep},
		"a hook":                            {byDefault, terragrunt, shell, false, letGo},
		"a hook, followed":                  {isolating, terragrunt, shell, false, keep},
		"Terragrunt's front end":            {byDefault, terragrunt, target{kind: hosts.FrontEnd}, false, keep},
		"Terragrunt's Snap":                 {following, terragrunt, target{kind: hosts.Snap}, false, letGo},
		"Terragrunt's host with a port":     {byDefault, terragrunt, target{kind: hosts.Known, marks: port}, false, keep},
		"an engine":                         {byDefault, terragrunt, target{marks: pluginMarks}, true, keep},
		"a named host's command":            {following, presumed, shell, false, letGo},
		"the same, isolated":                {isolating, presumed, shell, false, keep},
		"a named host's plugin":             {byDefault, presumed, target{marks: port}, true, letGo},
		"a named host's plugin, isolated":   {isolating, presumed, target{marks: port}, true, keep},
		"a host with a provider's marks":    {isolating, presumed, target{kind: hosts.Known, marks: tfMarks}, true, keep},
		"a front end's command with a port": {byDefault, frontEnd, target{marks: port, threaded: true}, false, keep},
		"an unnamed old host's plugin": {
			following, process{inGo: true}, target{marks: port, threaded: true}, true, letGo,
		},
		"a task runner's command with a port":   {following, process{}, target{marks: port, threaded: true}, false, keep},
		"the same, which isolation can't trust": {isolating, process{}, target{marks: port, threaded: true}, true, keep},
		"a Go host's own wrapper":               {isolating, process{}, goHostsWrap, true, keep},
		"a host that can't be read":             {byDefault, known, target{unreadable: true}, false, letGo},
		"the same, isolated or with a wrapper":  {isolating, known, target{unreadable: true}, false, kill},
	} {
		got := c.entering(c.parent, c.target)
		require.Equal(t, c.wrap, got.wrap, name)
		require.Equal(t, c.action, got.action, name)
	}
}

func TestEntered(t *testing.T) {
	sudo, vault := target{privileged: true}, target{kind: hosts.Presumed, privileged: true}
	for name, c := range map[string]struct {
		mode
		before process
		target
		action intercept.Action
		trouble
	}{
		"a front end's command":      {byDefault, frontEnd, shell, keep, noTrouble},
		"and that one's":             {byDefault, process{belowFrontEnd: true}, shell, keep, noTrouble},
		"what a host becomes":        {byDefault, known, shell, letGo, noTrouble},
		"a script's exported port":   {isolating, process{}, target{marks: port}, keep, noTrouble},
		"an unseen plugin":           {following, process{}, provider, letGo, unseenLaunch},
		"an unseen plugin, isolated": {isolating, process{}, provider, kill, unseenLaunch},
		"a plugin that has its Decision": {
			isolating, process{wrapping: true, belowFrontEnd: true}, provider, keep, noTrouble,
		},
		"the wrapper's helper":                 {isolating, process{wrapping: true}, helper, keep, noTrouble},
		"an unreadable program":                {following, process{}, target{unreadable: true}, keep, noTrouble},
		"the same, isolated":                   {isolating, process{}, target{unreadable: true}, kill, unreadable},
		"sudo":                                 {byDefault, frontEnd, sudo, restart, noTrouble},
		"sudo, isolated":                       {isolating, frontEnd, sudo, keep, lostPrivilege},
		"a privileged host":                    {following, frontEnd, vault, restart, keptPrivilege},
		"the same, isolated or with a wrapper": {isolating, frontEnd, vault, kill, needsPrivilege},
	} {
		got := c.entered(c.before, c.target)
		require.Equal(t, c.action, got.action, name)
		require.Equal(t, c.trouble, got.trouble, name)
	}
}

// Whatever the names and marks, isolation loses sight of a process only below a
// Known host, or once it has a Decision.
func TestIsolationLetsNothingElseGo(t *testing.T) {
	for parent := range hosts.Known {
		for kind := range hosts.Known + 1 {
			for _, marks := range [][]string{nil, port, pluginMarks, tfMarks} {
				for flags := range 16 {
					to := target{
						kind: kind, marks: marks, sameFile: flags&1 != 0, threaded: flags&2 != 0, unreadable: flags&4 != 0,
						privileged: flags&8 != 0,
					}
					for _, got := range []choice{
						isolating.entering(process{kind: parent}, to), isolating.entered(process{kind: parent}, to),
					} {
						require.True(t, got.wrap || got.action == keep || got.action == kill, "%v executes %+v", parent, to)
					}
				}
			}
		}
	}
}
