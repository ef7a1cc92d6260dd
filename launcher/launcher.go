// Package launcher runs one plugin's life: it gives the plugin a short private
// TMPDIR, starts it, rewrites its handshake, relays its socket, and cleans up.
package launcher

import (
	"io"
	"os/exec"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/diagnose"
	"github.com/plugin-shim/plugin-shim/internal/handshake"
)

// grace is the time between Stop's TERM and its KILL. go-plugin allows the same.
const grace = 2 * time.Second

// Plugin is a running plugin. Its methods may be called from any goroutine.
type Plugin struct {
	opts    Options
	path    string // of the plugin itself, whatever wraps it
	env     []string
	offline bool

	tmp            *tempDirs
	process        *process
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
	stop      func()
	abandoned chan struct{} // closed when output need no longer be delivered
	abandon   func()
	explained chan struct{} // closed once the plugin's end is reported
	done      chan struct{}
	status    int
}

// Start launches the plugin that cmd describes; cmd itself is only read. Its
// Stdin must be nil or an *os.File.
//
// cmd.Stdout receives the rewritten handshake and whatever follows it.
// cmd.Stderr receives the plugin's stderr, and what it printed to stdout before
// the handshake. The plugin is killed if this process dies.
func Start(cmd *exec.Cmd, opts Options) (*Plugin, error) {
	if err := opts.complete(); err != nil {
		return nil, err
	}
	if cmd.Err != nil {
		return nil, cmd.Err
	}
	p := &Plugin{
		opts: opts, path: inDir(cmd.Dir, cmd.Path), env: cmd.Environ(), offline: opts.offline(cmd),
		out: orDiscard(cmd.Stdout), errOut: orDiscard(cmd.Stderr),
		announced: make(chan struct{}), abandoned: make(chan struct{}),
		explained: make(chan struct{}), done: make(chan struct{}),
	}
	p.abandon = sync.OnceFunc(func() { close(p.abandoned) })
	p.stop = sync.OnceFunc(func() { go p.terminate() })

	p.scanner = p.newScanner()

	var err error
	if p.tmp, err = prepareTempDirs(p.env, &p.opts, p.offline); err != nil {
		return nil, err
	}
	if err := p.spawn(cmd); err != nil {
		p.tmp.remove()
		return nil, err
	}
	go p.supervise()
	return p, nil
}

// Pid is the plugin's process id.
func (p *Plugin) Pid() int { return p.process.pid }

// Signal sends sig to the plugin. A death by a signal that was asked for is not
// reported. If the plugin has already exited, a signal that would have ended it
// ends the wait for the host to read its last bytes.
func (p *Plugin) Signal(sig syscall.Signal) {
	p.signalled.Or(1 << sig)
	sent := p.process.signal(sig)
	if sig == unix.SIGKILL || !sent && (sig == unix.SIGTERM || sig == unix.SIGHUP || sig == unix.SIGQUIT) {
		p.abandon()
	}
}

// Stop ends the plugin: TERM now, and KILL if it still runs two seconds later.
// It does not wait.
func (p *Plugin) Stop() { p.stop() }

// Wait returns once the plugin has ended, its output is delivered and its
// directory is cleaned. The status is the plugin's, or 128+n for a signal. The
// error says why the plugin never came to serve, and is nil if it did.
func (p *Plugin) Wait() (status int, err error) {
	<-p.done
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.status, p.failure
}

func (p *Plugin) terminate() {
	p.Signal(unix.SIGTERM)
	if !within(grace, p.done) {
		p.Signal(unix.SIGKILL)
	}
}

func (p *Plugin) name() string { return filepath.Base(p.path) }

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
