//go:build linux

package launcher

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"syscall"

	"github.com/hashicorp/go-hclog"

	"github.com/plugin-shim/plugin-shim/internal/explain"
	"github.com/plugin-shim/plugin-shim/internal/launch"
	"github.com/plugin-shim/plugin-shim/internal/launch/channel"
	"github.com/plugin-shim/plugin-shim/internal/launch/plugins"
	"github.com/plugin-shim/plugin-shim/internal/sys/finding"
)

// Plugin is a running plugin. Its methods may be called from any goroutine.
//
//	starting ── prints its handshake ──▶ serving
//	   │                                    │ exits, or is stopped
//	   │ exits, or is stopped               ▼
//	   └────────────────────────────────▶ draining ── the host has read all ──▶ ended
//
// Wait returns in the last state, with an error if the plugin never served.
// Signal(SIGKILL) cuts draining short.
//
// Keep the Plugin for as long as the host may dial its address. Until it is
// collected, no other user can take that name.
type Plugin struct{ running running }

// running is a plugin whose life runs in this process (life), or in `shim wrap` (wrapped). Start puts a command
// around either.
type running interface {
	pid() int
	signal(sig syscall.Signal)
	stop(hostGone bool)
	wait() (status int, err error)
	denials() []Denial
}

// Start launches the plugin that cmd describes, in place of cmd.Start. The plugin is killed if this process dies.
//
// cmd.Stdout receives the rewritten handshake and whatever follows it.
// cmd.Stderr receives the plugin's stderr, and what it printed to stdout before
// the handshake.
//
// The rest of cmd means what it does to os/exec, with its context, its pipes and its files. Start sets cmd.Process.
// Call [Plugin.Wait] in place of cmd.Wait. It leaves cmd.ProcessState nil, and WaitDelay counts only from the
// context's end.
func Start(cmd *exec.Cmd, opts Options) (*Plugin, error) {
	c := newCommand(cmd)
	if err := c.start(opts); err != nil {
		return nil, err
	}
	return &Plugin{c}, nil
}

// startPlugin is Start for a Cmd without a context, whose Stdin is nil or a file.
func startPlugin(cmd *exec.Cmd, opts Options) (*Plugin, error) {
	if err := cmp.Or(cmd.Err, opts.check()); err != nil {
		return nil, err
	}
	if opts.needsShim() {
		return startWrapped(cmd, opts)
	}
	spec := opts.plan(cmd, false)
	return Launch(cmd, spec, opts.parts(spec, cmd.Dir))
}

// Exec replaces this process with the plugin, for hosts that let a plugin
// outlive them and reattach by its pid. The plugin gets TMPDIR, or opts.Dir,
// under a short name that lasts, and no relay. It can't be isolated. Of cmd,
// only Path, Args and Env count. Exec returns only on failure.
func Exec(cmd *exec.Cmd, opts Options) error {
	if err := cmp.Or(cmd.Err, opts.check()); err != nil {
		return err
	}
	if opts.needsShim() {
		return public(errOutlives())
	}
	spec := opts.plan(cmd, true)
	return LaunchInPlace(spec, opts.parts(spec, ""))
}

// Pid is the plugin's process id.
func (p *Plugin) Pid() int { return p.running.pid() }

// Wait returns once the plugin has ended, its output is delivered and its
// directory is cleaned. The status is the plugin's, or 128+n for a signal. The
// error says why the plugin never came to serve, or why shim had to end it. That is
// the context's error if the command was cancelled.
func (p *Plugin) Wait() (status int, err error) {
	status, err = p.running.wait()
	return status, public(err)
}

// Signal sends sig to the plugin. If the plugin then dies of it, that is not
// reported as a crash. Once the plugin has exited, TERM, HUP, QUIT and KILL end the
// wait for the host to read its last bytes.
func (p *Plugin) Signal(sig syscall.Signal) { p.running.signal(sig) }

// Stop ends the plugin: TERM now, and KILL if it still runs two seconds later.
// It does not wait.
func (p *Plugin) Stop() { p.running.stop(false) }

// HostGone is Stop for a plugin whose host has died. One that serves gets a second
// to cancel its work first.
func (p *Plugin) HostGone() { p.running.stop(true) }

// Denials returns what the plugin has been denied so far. The list is complete once Wait has returned.
func (p *Plugin) Denials() []Denial { return p.running.denials() }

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
	c := callbacks{cmp.Or(o.Logger, hclog.NewNullLogger()), o.Notify}
	if c.notify == nil {
		c.notify = func(err error) { c.logger.Error(finding.Printable(err.Error())) }
	}
	return c
}

func (c callbacks) Notify(err error)  { c.notify(public(err)) }
func (c callbacks) Warn(err error)    { c.logger.Warn(finding.Printable(err.Error())) }
func (callbacks) Record(launch.Usage) {}
func (callbacks) Hold(string, int)    {}
