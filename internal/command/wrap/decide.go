package wrap

import (
	"os/exec"

	"github.com/plugin-shim/plugin-shim/internal/command/settings"
	"github.com/plugin-shim/plugin-shim/internal/explain"
	"github.com/plugin-shim/plugin-shim/internal/launch"
	"github.com/plugin-shim/plugin-shim/internal/launch/hosts"
	"github.com/plugin-shim/plugin-shim/internal/sandbox"
)

// Decide puts the parts of a launch together, but for its Reporter and Logger. The error refuses the launch.
func Decide(c settings.Config, cmd *exec.Cmd, host launch.Host) (*launch.Spec, *sandbox.Sandbox, error) {
	spec := launch.NewSpec(cmd, c.Options, host)
	spec.RunTmpDir, spec.MayKeepTmp = c.Run.TmpDir, c.Run.Self != "" && !c.Isolating()
	spec.Observer = &explain.Observer{}
	// Isolation alone is passed on, so that a run that the plugin starts can't lift it.
	spec.Env = append(spec.Env, settings.IsolationOf(cmd.Env)...)

	box := &sandbox.Sandbox{Spec: spec, Policies: c.Policies, Watcher: c.Listener(), Auditor: c.Run.Auditor}
	err := box.Decide()
	if !c.KeepLogs {
		spec.Env = append(spec.Env, hosts.LogLevels(spec.Plugin(), hosts.KeptLogLevel(cmd.Env), spec.Env)...)
	}
	return spec, box, err
}
