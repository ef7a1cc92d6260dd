//go:build linux

package launcher

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"

	"github.com/hashicorp/go-hclog"

	"github.com/plugin-shim/plugin-shim/internal/explain"
	"github.com/plugin-shim/plugin-shim/internal/launch"
	"github.com/plugin-shim/plugin-shim/internal/launch/options"
	"github.com/plugin-shim/plugin-shim/internal/sys/finding"
	"github.com/plugin-shim/plugin-shim/internal/sys/proc"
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
type Plugin struct {
	running running
	streams *streams

	done      chan struct{}
	cancelled error // valid once done is closed
}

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
func Start(cmd *exec.Cmd, opts Options) (_ *Plugin, err error) {
	p := &Plugin{streams: streamsOf(cmd), done: make(chan struct{})}
	defer func() { p.streams.started(err) }()
	ctx := launch.ContextOf(cmd)
	if ctx == nil && cmd.Cancel != nil {
		return nil, errors.New("a command with a Cancel must come from exec.CommandContext")
	} else if ctx == nil {
		ctx = context.Background()
	}
	connected := *cmd
	if err := ctx.Err(); err != nil {
		return nil, err
	} else if err := p.streams.connect(&connected); err != nil {
		return nil, err
	}
	notify := opts.reporter().notify
	opts.Notify = func(err error) {
		if ctx.Err() == nil || cmd.Cancel == nil { // or else the host has asked for the plugin's end
			notify(err)
		}
	}
	if p.running, err = start(&connected, opts, false); err != nil {
		return nil, err
	}
	cmd.Process, _ = os.FindProcess(p.Pid()) // which can't fail on Linux
	go p.follow(ctx, cmd)
	return p, nil
}

// follow ends the plugin if the context ends first, and closes its outputs.
func (p *Plugin) follow(ctx context.Context, cmd *exec.Cmd) {
	defer close(p.done)
	ended := proc.Background(func() { _, _ = p.running.Wait() })
	select {
	case <-ended:
	case <-ctx.Done():
	}
	if !proc.Closed(ended) {
		p.cancelled = p.cancel(cmd, fmt.Errorf("%s was ended: %w", filepath.Base(cmd.Path), ctx.Err()), ended)
	}
	<-ended
	closeAll(p.streams.outputs)
}

// cancel does what os/exec does when a context ends. It returns cause, unless the plugin was left to end by itself.
func (p *Plugin) cancel(cmd *exec.Cmd, cause error, ended <-chan struct{}) (result error) {
	if launch.KillsOnCancel(cmd) {
		p.Signal(syscall.SIGKILL) // unlike Process.Kill, this reaches a plugin behind a script
		return cause
	} else if cmd.Cancel != nil {
		if err := cmd.Cancel(); err == nil {
			result = cause
		} else if !errors.Is(err, os.ErrProcessDone) {
			result = fmt.Errorf("%w, and Cancel failed: %w", cause, err)
		}
	}
	if cmd.WaitDelay > 0 && !proc.Within(cmd.WaitDelay, ended) {
		p.Signal(syscall.SIGKILL)
		return cmp.Or(result, cause)
	}
	return result
}

// start is Start for a Cmd without a context, whose Stdin is nil or a file.
func start(cmd *exec.Cmd, opts Options, inPlace bool) (running, error) {
	flags := options.Options{
		Dir: opts.Dir, SharedTmp: options.Switch(strconv.FormatBool(opts.SharedTmp)), Wrapper: opts.Wrapper,
		Offline: opts.Offline, Tmpfs: opts.Tmpfs, KeepOrphans: inPlace,
	}
	if opts.Policy != "" {
		flags.PolicyFiles = []string{opts.Policy}
	}
	switch err := flags.SetTransport(string(opts.Transport)); {
	case cmd.Err != nil:
		return nil, cmd.Err
	case err != nil && opts.Transport != "":
		return nil, fmt.Errorf("unknown transport %q", opts.Transport)
	case launch.NeedsShim(flags) && inPlace:
		return nil, public(launch.ErrOutlives)
	case launch.NeedsShim(flags):
		plugin, err := startWrapped(cmd, opts, flags)
		return plugin, public(err)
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
func (p *Plugin) Pid() int { return p.running.Pid() }

// Wait returns once the plugin has ended, its output is delivered and its
// directory is cleaned. The status is the plugin's, or 128+n for a signal. The
// error says why the plugin never came to serve, or why shim had to end it. That is
// the context's error if the command was cancelled.
func (p *Plugin) Wait() (status int, err error) {
	<-p.done
	closeAll(p.streams.parentEnds)
	status, err = p.running.Wait()
	return status, public(cmp.Or(p.cancelled, err))
}

// Signal sends sig to the plugin. If the plugin then dies of it, that is not
// reported as a crash. Once the plugin has exited, TERM, HUP, QUIT and KILL end the
// wait for the host to read its last bytes.
func (p *Plugin) Signal(sig syscall.Signal) { p.running.Signal(sig) }

// Stop ends the plugin: TERM now, and KILL if it still runs two seconds later.
// It does not wait.
func (p *Plugin) Stop() { p.running.Stop(false) }

// HostGone is Stop for a plugin whose host has died. One that serves gets a second
// to cancel its work first.
func (p *Plugin) HostGone() { p.running.Stop(true) }

// Denials returns what the plugin has been denied so far. The list is complete once Wait has returned.
func (p *Plugin) Denials() []Denial {
	if w, ok := p.running.(*wrapped); ok {
		return w.denials()
	}
	return nil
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
