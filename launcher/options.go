package launcher

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"

	"github.com/hashicorp/go-hclog"

	"github.com/plugin-shim/plugin-shim/internal/explain"
	"github.com/plugin-shim/plugin-shim/internal/launch"
	"github.com/plugin-shim/plugin-shim/internal/launch/channel"
	"github.com/plugin-shim/plugin-shim/internal/launch/plugins"
	"github.com/plugin-shim/plugin-shim/internal/sys/finding"
)

// Transport is what a host dials.
type Transport string

// The transports. Where one can't be set up, the next is used.
const (
	Abstract Transport = "abstract" // a relayed abstract socket
	Path     Transport = "path"     // a relayed socket file, for a host in another network namespace
	Direct   Transport = "direct"   // the plugin's own socket
)

// Options say how to launch a plugin. The zero value gives it a private
// directory in TMPDIR and a relayed abstract socket.
type Options struct {
	Transport Transport
	// Dir holds the private directory, instead of TMPDIR.
	Dir string
	// SharedTmp makes the plugin's TMPDIR the host's, under a short name.
	SharedTmp bool
	// Offline holds patterns, as for --offline. A plugin that matches one has no
	// network.
	Offline []string
	// Tmpfs makes the plugin's TMPDIR a tmpfs that ends with it.
	Tmpfs bool
	// Policy is the path of a policy file. A process reads each file once, so that
	// no plugin can loosen it for the next.
	Policy string
	// Helper is the path of the shim binary, which Offline, Tmpfs and Policy need. If it is empty, that is the
	// binary of a `shim run` around this program, or else the shim on PATH.
	Helper string
	// Wrapper is a path and arguments to put before the plugin.
	Wrapper []string
	// Dedicated says that the process exists for this one plugin, which lets
	// its relay be quicker at the cost of other goroutines.
	Dedicated bool

	// Logger is told of each decision. It may be nil.
	Logger hclog.Logger
	// Notify is told what a user should see though the host won't show it, such
	// as a plugin's death by signal. If it is nil, Logger is told.
	Notify func(error)
	// OnDenial is told of each different denial, as it first happens. If it is nil, Logger is told.
	// It and Notify must not wait for the plugin's end, which is noticed only after they return.
	OnDenial func(Denial)

	// HostSockets is a directory in which the host listens for its plugin, as go-plugin's broker does. A confined
	// plugin may connect to the sockets there. If it is empty, that is the plugin's TMPDIR as the host gives it.
	HostSockets string
}

func (o Options) check() error {
	if _, err := launch.ParseTransport(string(o.Transport)); err != nil && o.Transport != "" {
		return fmt.Errorf("unknown transport %q", o.Transport)
	}
	return nil
}

// needsShim reports whether the plugin has to start through `shim wrap`.
func (o Options) needsShim() bool {
	return len(o.Offline) > 0 || o.Tmpfs || o.Policy != "" || os.Getenv(channel.EnclosingVariable) != ""
}

func (o Options) plan(cmd *exec.Cmd, keepOrphans bool) launch.Spec {
	env := cmd.Environ()
	transport, _ := launch.ParseTransport(string(o.Transport))
	return launch.Plan(launch.Request{
		Plugin: plugins.Identify(cmd.Path), File: cmd.Path, Path: cmd.Path, Args: cmd.Args, WorkDir: cmd.Dir,
		HostEnv: env, Env: launch.PluginEnv(env, len(o.Wrapper) > 0, o.HostSockets),
		Wrapper: o.Wrapper, Transport: transport, Dir: o.Dir,
		SharedTmp: o.SharedTmp, PrivateTmp: !o.SharedTmp, KeepOrphans: keepOrphans,
	})
}

func (o Options) parts(spec launch.Spec, dir string) Parts {
	reporter := o.reporter()
	return Parts{
		Observer: explain.NewObserver(spec, dir, reporter.Notify), Reporter: reporter,
		Logger: reporter.logger, Dedicated: o.Dedicated,
	}
}

// callbacks is the Reporter of a Go host, which has no run to hold descriptors or take figures.
type callbacks struct {
	logger hclog.Logger
	notify func(error)
}

func (o Options) reporter() callbacks {
	return callbacks{cmp.Or(o.Logger, hclog.NewNullLogger()), o.Notify}
}

func (c callbacks) Notify(err error) {
	if c.notify != nil {
		c.notify(public(err))
	} else {
		c.logger.Error(finding.Printable(err.Error()))
	}
}

func (c callbacks) Warn(err error)    { c.logger.Warn(finding.Printable(err.Error())) }
func (callbacks) Record(launch.Usage) {}
func (callbacks) Hold(string, int)    {}
