// Package lifecycle carries out a policy.Decision: it prepares a plugin's
// TMPDIR, starts it, rewrites its handshake, relays its socket, and cleans up.
// Package launcher is its public face, and draws a Plugin's states.
package lifecycle

import (
	"io"
	"os/exec"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/plugin-shim/plugin-shim/internal/child"
	"github.com/plugin-shim/plugin-shim/internal/config"
	"github.com/plugin-shim/plugin-shim/internal/diagnose"
	"github.com/plugin-shim/plugin-shim/internal/handshake"
	"github.com/plugin-shim/plugin-shim/internal/policy"
)

// Options are what the caller provides. None of them changes what applies to a plugin.
type Options struct {
	// Shim is the binary that isolates the plugin; "" for the running program.
	Shim string
	// Dedicated says that the process exists for this one plugin.
	Dedicated bool
	// Host is the pid of the host, if this process is a wrapper that ends before it.
	// The plugin then gets a keeper, which needs Shim.
	Host int
	// Watcher is where to send the accounts, if anywhere.
	Watcher Watcher

	Logger hclog.Logger
	// Notify is told what a user should see though the host won't show it.
	Notify func(error)
	// Warn is told of what does not stop the plugin.
	Warn func(error)
}

func (o *Options) complete() {
	if o.Logger == nil {
		o.Logger = hclog.NewNullLogger()
	}
	if o.Notify == nil {
		o.Notify = func(err error) { o.Logger.Error(err.Error()) }
	}
	if o.Warn == nil {
		o.Warn = func(err error) { o.Logger.Warn(err.Error()) }
	}
}

// Plugin is a running plugin. Its methods may be called from any goroutine.
type Plugin struct {
	policy.Decision
	opts Options
	dir  string // its working directory

	tmp            *tempDirs
	abstract       abstractName
	account        *account
	process        *child.Process
	stdout, stderr *pump // stderr is nil if the plugin has the caller's own
	out, errOut    io.Writer

	scanner   handshake.Scanner // belongs to stdout's pump
	passing   bool              // likewise: the host has its handshake
	announced chan struct{}     // closed once the handshake is dealt with

	errMu sync.Mutex // orders writes to errOut

	mu           sync.Mutex
	words, noise diagnose.LastWords // of stderr, and of stdout before the handshake
	endpoint     *endpoint
	failure      error

	signalled atomic.Uint64 // the set of signals that were asked for
	stopping  atomic.Bool
	abandoned chan struct{} // closed when output need no longer be delivered
	abandon   func()
	explained chan struct{} // closed once the plugin's end is reported
	done      chan struct{}
	status    int
}

// Start launches a plugin. Of cmd, it uses what the Decision does not have: the
// directory, the files and the process attributes.
func Start(d policy.Decision, cmd *exec.Cmd, opts Options) (p *Plugin, err error) {
	opts.complete()
	p = &Plugin{
		Decision: d, opts: opts, dir: cmd.Dir, account: newAccount(opts.Watcher),
		out: orDiscard(cmd.Stdout), errOut: orDiscard(cmd.Stderr),
		announced: make(chan struct{}), abandoned: make(chan struct{}),
		explained: make(chan struct{}), done: make(chan struct{}),
	}
	p.abandon = sync.OnceFunc(func() { close(p.abandoned) })
	p.scanner = p.newScanner()
	if err = d.Refusal; err == nil {
		p.tmp, err = prepareTempDirs(d, opts)
	}
	if err == nil {
		if d.Transport == config.Abstract && !d.NoHandshake {
			p.abstract = newAbstractName()
		}
		if err = p.spawn(cmd); err != nil {
			p.tmp.release()
			_ = p.abstract.socket.Close()
		}
	}
	if err != nil {
		p.account.notStarted(d)
		return nil, err
	}
	p.account.started(p)
	go p.supervise()
	return p, nil
}

// Pid is the plugin's process id.
func (p *Plugin) Pid() int { return p.process.Pid }

// Wait returns once the plugin has ended, its output is delivered and its
// directory is cleaned. The status is the plugin's, or 128+n for a signal. The
// error says why the plugin never came to serve, and is nil if it did.
func (p *Plugin) Wait() (status int, err error) {
	<-p.done
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.status, p.failure
}

func (p *Plugin) name() string { return filepath.Base(p.File) }

// inDir does not clean the path, which would misread "link/..".
func inDir(dir, path string) string {
	if dir == "" || filepath.IsAbs(path) {
		return path
	}
	return dir + "/" + path
}

func orDiscard(w io.Writer) io.Writer {
	if w == nil {
		return io.Discard
	}
	return w
}

func closed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

func within(limit time.Duration, c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	case <-time.After(limit):
		return false
	}
}

// background runs f, and closes the channel when it has returned.
func background(f func()) <-chan struct{} {
	done := make(chan struct{})
	go func() { defer close(done); f() }()
	return done
}
