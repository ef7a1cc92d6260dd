package wrap

import (
	"os/exec"
	"path/filepath"
	"slices"

	"github.com/hashicorp/go-hclog"

	"github.com/plugin-shim/plugin-shim/internal/command/settings"
	"github.com/plugin-shim/plugin-shim/internal/explain"
	"github.com/plugin-shim/plugin-shim/internal/launch"
	"github.com/plugin-shim/plugin-shim/internal/launch/hosts"
	"github.com/plugin-shim/plugin-shim/internal/launch/plugins"
	"github.com/plugin-shim/plugin-shim/internal/sandbox"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/supervisor"
	"github.com/plugin-shim/plugin-shim/internal/sys/proc"
	"github.com/plugin-shim/plugin-shim/launcher"
)

// Facts are what is known of a launch besides its command.
type Facts struct {
	// Host is the host's pid. The plugin gets a keeper unless it is 0, which is for doctor's trial.
	Host    int
	HostEnv []string // with which the host itself was started; nil if that is not known
	// Nested says that a wrapper or a Go host already stands before the plugin.
	Nested bool
	// OtherHost says that the host is known to be neither Terraform nor OpenTofu.
	OtherHost bool
	// HostSockets is the directory that a Go host has made for its own sockets.
	HostSockets string
}

// Launch is all that applies to one plugin.
type Launch struct {
	sandbox.Decision
	Spec launch.Spec

	dir  string
	host int
}

// Decide asks the sandbox what the plugin may have, and then plans its launch. cmd's Env must be complete.
func Decide(c settings.Config, cmd *exec.Cmd, facts Facts) Launch {
	asked := sandbox.Gather(c.Sandbox(), cmd)
	// Isolation alone is passed on, so that a run that the plugin starts can't lift it.
	asked.Env = append(launch.PluginEnv(cmd.Env, len(c.Wrapper) > 0, facts.HostSockets), settings.IsolationOf(cmd.Env)...)
	asked.HostEnv, asked.Nested, asked.HostSockets = facts.HostEnv, facts.Nested, facts.HostSockets
	if len(c.Wrapper) > 0 {
		asked.Wrapper = c.Wrapper[0]
	}
	d := sandbox.Decide(c.Sandbox(), asked)

	env := d.Env
	if !c.KeepLogs && !facts.OtherHost { // another host may keep every level
		env = append(env, hosts.LogLevels(d.Plugin, hosts.KeptLogLevel(cmd.Env), env)...)
	}
	l := Launch{Decision: d, dir: cmd.Dir, host: facts.Host}
	l.Spec = launch.Plan(launch.Request{
		Plugin: d.Plugin, File: cmd.Path, Path: d.Path, Args: cmd.Args, WorkDir: cmd.Dir, HostEnv: cmd.Env, Env: env,
		Wrapper: c.Wrapper, Transport: c.Transport, Dir: c.Dir, KeepOrphans: c.KeepOrphans,
		SharedTmp: c.SharedTmp == settings.Yes, PrivateTmp: c.SharedTmp == settings.No,
		Nested: facts.Nested, MayKeepTmp: c.Run.Self != "" && !c.Isolating(), RunTmpDir: c.Run.TmpDir,
		Tmpfs: d.Tmpfs, Isolated: d.Isolated(), Confined: len(d.Confine) > 0, NeedsOwnTmp: d.NeedsOwnTmp(),
	})
	if facts.Host != 0 {
		isAbstract := slices.Contains(l.Spec.Transports, launch.Abstract)
		l.Spec.Keeper = &launch.Keeper{
			Shim: proc.SelfExe(), Host: facts.Host,
			HoldName: isAbstract && c.Run.Watcher == "" && plugins.StartedAsPlugin(env),
		}
	}
	return l
}

// Reporter also takes what a supervisor has to say.
type Reporter interface {
	launcher.Reporter
	Tell(news supervisor.News)
}

// Parts returns the sandbox and the observer for the launch.
func (l Launch) Parts(r Reporter, log hclog.Logger) launcher.Parts {
	parts := launcher.Parts{
		Observer: explain.NewObserver(l.Spec, l.dir, r.Notify), Reporter: r, Logger: log, Dedicated: l.host != 0,
	}
	if l.Isolated() {
		parts.Sandbox = &sandbox.Sandbox{
			Decision: l.Decision, Shim: proc.SelfExe(), Name: filepath.Base(l.Spec.File), Host: l.host,
			Logger: log, Tell: r.Tell,
		}
	}
	return parts
}
