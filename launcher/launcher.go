//go:build linux

package launcher

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"syscall"

	"github.com/hashicorp/go-hclog"

	"github.com/plugin-shim/plugin-shim/internal/explain"
	"github.com/plugin-shim/plugin-shim/internal/launch"
	"github.com/plugin-shim/plugin-shim/internal/launch/options"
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
type Plugin struct{ command *command }

// running is a plugin whose life runs in this process, or in `shim wrap` (wrapped).
type running interface {
	Pid() int
	Signal(sig syscall.Signal)
	Stop(hostGone bool)
	Wait() (status int, err error)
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

// start is Start for a Cmd without a context, whose Stdin is nil or a file.
func start(cmd *exec.Cmd, opts Options, inPlace bool) (running, error) {
	flags, err := opts.flags()
	flags.KeepOrphans = inPlace
	needsShim := flags.AsksForIsolation() || os.Getenv(launch.EnclosingVariable) != ""
	switch err = cmp.Or(cmd.Err, err); {
	case err != nil:
		return nil, err
	case needsShim && inPlace:
		return nil, public(launch.ErrOutlives)
	case needsShim:
		return startWrapped(cmd, opts, flags)
	}
	complete := *cmd
	complete.Env = cmd.Environ()
	spec := launch.NewSpec(&complete, flags, launch.Host{UsesLauncher: true, Sockets: opts.HostSockets})
	reporter := opts.reporter()
	spec.Observer, spec.Reporter, spec.Logger = &explain.Observer{}, reporter, reporter.logger
	plugin, err := launch.Start(spec)
	return plugin, public(err)
}

// Exec replaces this process with the plugin, for hosts that let a plugin
// outlive them and reattach by its pid. The plugin gets TMPDIR, or opts.Dir,
// under a short name that lasts, and no relay. It can't be isolated. Of cmd,
// only Path, Args and Env count. Exec returns only on failure.
func Exec(cmd *exec.Cmd, opts Options) error {
	_, err := start(cmd, opts, true)
	return err
}

// Pid is the plugin's process id.
func (p *Plugin) Pid() int { return p.command.Pid() }

// Wait returns once the plugin has ended, its output is delivered and its
// directory is cleaned. The status is the plugin's, or 128+n for a signal. The
// error says why the plugin never came to serve, or why shim had to end it. That is
// the context's error if the command was cancelled.
func (p *Plugin) Wait() (status int, err error) {
	status, err = p.command.wait()
	return status, public(err)
}

// Signal sends sig to the plugin. If the plugin then dies of it, that is not
// reported as a crash. Once the plugin has exited, TERM, HUP, QUIT and KILL end the
// wait for the host to read its last bytes.
func (p *Plugin) Signal(sig syscall.Signal) { p.command.Signal(sig) }

// Stop ends the plugin: TERM now, and KILL if it still runs two seconds later.
// It does not wait.
func (p *Plugin) Stop() { p.command.Stop(false) }

// HostGone is Stop for a plugin whose host has died. One that serves gets a second
// to cancel its work first.
func (p *Plugin) HostGone() { p.command.Stop(true) }

// Denials returns what the plugin has been denied so far. The list is complete once Wait has returned.
func (p *Plugin) Denials() []Denial {
	if w, ok := p.command.running.(*wrapped); ok {
		return w.denials()
	}
	return nil
}

// flags returns the options as `shim wrap` has them.
func (o Options) flags() (options.Options, error) {
	given := []options.Setting{{Name: "shared-tmp", Value: strconv.FormatBool(o.SharedTmp)}}
	if o.Transport != "" {
		given = append(given, options.Setting{Name: "transport", Value: string(o.Transport)})
	}
	flags, err := options.Load(given, nil, options.ForWrap)
	if err != nil {
		return flags, fmt.Errorf("unknown transport %q", o.Transport)
	}
	flags.Wrapper, flags.Dir, flags.Offline, flags.Tmpfs, flags.KeepLogs = o.Wrapper, o.Dir, o.Offline, o.Tmpfs, true
	if o.Policy != "" {
		flags.PolicyFiles = []string{o.Policy}
	}
	return flags, nil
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
