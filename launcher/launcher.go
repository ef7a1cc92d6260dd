// Package launcher runs one plugin's life: it gives the plugin a short private
// TMPDIR, starts it, rewrites its handshake, relays its socket, and cleans up.
//
// If your host uses go-plugin, start with package goplugin, which needs one call.
// Otherwise call [Start] in place of [exec.Cmd.Start], read the handshake from
// the command's Stdout, and end with [Plugin.Stop] and [Plugin.Wait].
//
// Inside `shim run`, that run's isolation applies as well as [Options].
//
// `shim wrap` is a thin caller of Start. To follow a launch, read Start and then
// life.go. A plain launch can be understood without isolation.go and denials.go.
package launcher

import (
	"cmp"
	"errors"
	"io"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/plugin-shim/plugin-shim/internal/command/notice"
	"github.com/plugin-shim/plugin-shim/internal/command/settings"
	"github.com/plugin-shim/plugin-shim/internal/explain/diagnose"
	"github.com/plugin-shim/plugin-shim/internal/launch/child"
	"github.com/plugin-shim/plugin-shim/internal/launch/handshake"
	"github.com/plugin-shim/plugin-shim/internal/sandbox"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/supervisor"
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
type Plugin struct {
	d    *sandbox.Decision // all that applies to this launch
	opts *Options

	tmp      *tempDirs
	abstract abstractName
	process  *child.Process
	began    time.Time
	watcher  notice.Line

	witness    *diagnose.Witness
	supervisor *supervisor.Supervisor // nil if it has none

	stdout, stderr *pump // stderr is nil if the plugin has the caller's own
	out, errOut    io.Writer
	errMu          sync.Mutex         // orders writes to errOut
	scanner        *handshake.Scanner // belongs to stdout's pump
	passing        bool               // likewise; set once the handshake is passed on

	mu       sync.Mutex
	endpoint *endpoint
	failure  error // why it never came to serve

	signalled  atomic.Uint64 // the signals that were sent on purpose, one bit each
	stopping   atomic.Bool
	abandoning sync.Once
	status     int

	// Each is closed once:
	announced chan struct{} // the handshake has been passed on or refused
	abandoned chan struct{} // output need no longer be delivered
	explained chan struct{} // the plugin's end is reported
	done      chan struct{} // all is over
}

// Start launches the plugin that cmd describes; cmd itself is only read. Its
// Stdin must be nil or an *os.File.
//
// cmd.Stdout receives the rewritten handshake and whatever follows it.
// cmd.Stderr receives the plugin's stderr, and what it printed to stdout before
// the handshake. The plugin is killed if this process dies.
func Start(cmd *exec.Cmd, opts Options) (*Plugin, error) {
	p, err := newPlugin(cmd, opts, false)
	if err != nil {
		return nil, err
	}
	if err := p.start(cmd); err != nil {
		p.watcher.Close()
		return nil, public(err)
	}
	go p.live()
	return p, nil
}

func newPlugin(cmd *exec.Cmd, opts Options, inPlace bool) (*Plugin, error) {
	d, err := opts.decide(cmd, inPlace)
	if err != nil {
		return nil, err
	}
	p := &Plugin{
		d: &d, opts: &opts, began: time.Now(), watcher: notice.Open(d.Watcher, d.Number),
		out: cmp.Or(cmd.Stdout, io.Discard), errOut: cmp.Or(cmd.Stderr, io.Discard),
		scanner:   &handshake.Scanner{Core: d.Handshake.Core, Exists: addressExists},
		announced: make(chan struct{}), abandoned: make(chan struct{}), explained: make(chan struct{}), done: make(chan struct{}),
	}
	if opts.Logger == nil {
		p.opts.Logger = hclog.NewNullLogger()
	}
	seesDenials := d.Supervised != nil && d.Supervised.SeesFiles()
	p.watcher.Post(notice.Notice{Start: &notice.Start{Matched: d.Matched, Confined: len(d.Confine) > 0 && d.Refusal == nil && !seesDenials}})
	return p, nil
}

func (p *Plugin) start(cmd *exec.Cmd) error {
	if p.d.Refusal != nil {
		return p.d.Refusal
	}
	if err := p.prepareTempDirs(); err != nil {
		return err
	}
	if slices.Contains(p.d.Transports, settings.Abstract) {
		p.abstract = newAbstractName()
	}
	if err := p.spawn(cmd); err != nil {
		p.tmp.release()
		_ = p.abstract.socket.Close()
		return err
	}
	if p.abstract.socket != nil {
		p.watcher.Post(notice.Notice{Hold: p.abstract.address, File: p.abstract.fd})
	}
	return nil
}

// Exec replaces this process with the plugin, for hosts that let a plugin
// outlive them and reattach by its pid. The plugin gets TMPDIR, or opts.Dir,
// under a short name that lasts, and no relay. It can't be isolated. Of cmd,
// only Path, Args and Env count. Exec returns only on failure.
func Exec(cmd *exec.Cmd, opts Options) error {
	p, err := newPlugin(cmd, opts, true)
	if err != nil {
		return err
	}
	defer p.watcher.Close()
	return public(p.execInPlace())
}

// Pid is the plugin's process id.
func (p *Plugin) Pid() int { return p.process.Pid }

// Wait returns once the plugin has ended, its output is delivered and its
// directory is cleaned. The status is the plugin's, or 128+n for a signal. The
// error says why the plugin never came to serve, or why shim had to end it.
func (p *Plugin) Wait() (status int, err error) {
	<-p.done
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.status, public(p.failure)
}

func (p *Plugin) name() string { return filepath.Base(p.d.File) }

// notify shows the user what the host won't show. The watcher has the user's stderr.
func (p *Plugin) notify(err error) {
	switch cause, _, _ := finding.Split(err); {
	case p.opts.Notify != nil:
		p.opts.Notify(public(err))
	case p.d.Log == hclog.Off:
	case errors.Is(err, finding.ErrOutOfMemory):
		p.say(notice.Notice{OutOfMemory: cause, Launch: p.d.Number}, hclog.Error, err)
	default:
		p.say(notice.Notice{Text: finding.Render(err), Once: true}, hclog.Error, err)
	}
}

// warn tells the user of what does not stop the plugin, once in a run.
func (p *Plugin) warn(err error) {
	if p.d.Log <= hclog.Warn {
		p.say(notice.Notice{Text: finding.Warning(err), Once: true}, hclog.Warn, err)
	}
}

func (p *Plugin) say(n notice.Notice, level hclog.Level, what error) {
	if err := notice.Send(p.d.Watcher, n); err != nil {
		p.opts.Logger.Log(level, what.Error())
	}
}

// record sends figures for the report to the watcher as they become known, since a host
// may kill a wrapper at any time.
func (p *Plugin) record(figures notice.Usage) {
	if p.d.Counting {
		p.watcher.Post(notice.Notice{Usage: &figures})
	}
}
