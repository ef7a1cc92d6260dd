package launch

import (
	"cmp"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/launch/options"
	"github.com/plugin-shim/plugin-shim/internal/sys/finding"
	"github.com/plugin-shim/plugin-shim/internal/sys/proc"
	"github.com/plugin-shim/plugin-shim/internal/sys/sock"
)

// Life is a plugin that this process has started. Its exported methods may be called from any goroutine.
//
//	starting ── prints its handshake ──▶ serving
//	   │                                    │ exits, or is stopped
//	   │ exits, or is stopped               ▼
//	   └────────────────────────────────▶ draining ── the host has read all ──▶ ended
type Life struct {
	spec     *Spec
	expected Expected

	tmp      tempDirs
	listener *os.File // at the abstract address that is its name; or nil. It is closed when the Life is collected
	process  *process
	began    time.Time

	stdout, stderr *pump // stderr is nil if the plugin has the caller's own
	errOut         io.Writer
	errMu          sync.Mutex        // orders writes to errOut
	out            io.Writer         // belongs to stdout's pump
	scanner        *handshakeScanner // likewise; nil once no handshake is to come

	mu       sync.Mutex
	endpoint *endpoint
	failure  error // why it never came to serve

	signalled atomic.Uint64 // the signals that were sent on purpose, one bit each
	stopping  atomic.Bool
	abandon   func() // closes abandoned
	status    int

	// Each is closed once:
	announced chan struct{} // the handshake has been passed on or refused
	abandoned chan struct{} // output need no longer be delivered
	explained chan struct{} // the plugin's end is reported
	done      chan struct{} // all is over
}

// Start starts a plugin. If that is to happen in place of this process, Start returns only on failure.
func Start(spec *Spec) (*Life, error) {
	if spec.InPlace() {
		return nil, execInPlace(spec)
	}
	p := &Life{
		spec: spec, expected: spec.Expected(), began: time.Now(),
		out: cmp.Or(spec.Cmd.Stdout, io.Discard), errOut: cmp.Or(spec.Cmd.Stderr, io.Discard),
		announced: make(chan struct{}), abandoned: make(chan struct{}),
		explained: make(chan struct{}), done: make(chan struct{}),
	}
	p.abandon = sync.OnceFunc(func() { close(p.abandoned) })
	if !p.expected.None {
		p.scanner = &handshakeScanner{Core: p.expected.Core, Exists: addressExists}
		if hostIsGoPlugin := p.expected.Core != ""; hostIsGoPlugin {
			p.out = &shortLines{To: p.out}
		}
	}
	if err := p.start(); err != nil {
		return nil, err
	}
	go p.live()
	return p, nil
}

// Pid is the plugin's process id.
func (p *Life) Pid() int { return p.process.Pid }

// Wait returns once the plugin has ended, its output is delivered and its directory is cleaned. The error says why the
// plugin never came to serve, or why shim had to end it.
func (p *Life) Wait() (status int, err error) {
	<-p.done
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.status, p.failure
}

// start prepares the plugin's directories and address, and starts its process.
func (p *Life) start() error {
	if err := p.prepareTempDirs(); err != nil {
		return err
	}
	if p.spec.isRelayed() && p.spec.Transport != options.Path {
		p.listenAbstract()
	}
	if err := p.spawn(); err != nil {
		p.releaseTmp()
		_ = p.listener.Close()
		return err
	}
	p.spec.Observer.Started(p.spec, p.process.Pid)
	if p.listener != nil {
		p.spec.Reporter.Hold(p.listener.Name(), int(p.listener.Fd()))
	}
	return nil
}

// live sees a started plugin through to its end.
func (p *Life) live() {
	defer close(p.done)
	p.stdout.start(nil)
	p.stderr.start(p.announced)
	p.awaitHandshake()
	p.awaitExit()

	endpoint := p.finalEndpoint()
	p.settleStatus()
	close(p.explained)

	endpoint.removeFiles()
	if endpoint.relay != nil {
		p.awaitOutput(proc.Background(func() { <-endpoint.relay.Drain(); endpoint.carrying.Wait() }))
	}
	p.release(endpoint)
}

// awaitExit returns when the plugin has ended, and its output is delivered.
func (p *Life) awaitExit() {
	<-p.process.Exited
	// The process may have been a script, with the real plugin still running behind it.
	// A script may pipe that plugin's stdout elsewhere, so a stop waits for stderr to end too.
	if p.childMayServe() || p.stopping.Load() {
		p.awaitOutput(p.stdout.eof)
	}
	if p.stopping.Load() && p.stderr != nil {
		p.awaitOutput(p.stderr.eof)
	}
	p.awaitOutput(proc.Background(func() { p.stdout.flush(); p.stderr.flush() }))
	if p.process.Status != 0 && p.spec.Host.UsesLauncher { // a failed script may have left its plugin behind
		p.signalAll(unix.SIGKILL)
	}
}

// release gives up all that the plugin had, and reports what it has used.
func (p *Life) release(endpoint *endpoint) {
	stats := endpoint.close()
	if p.listener != nil {
		sock.Refuse(int(p.listener.Fd()))
	}
	p.spec.Logger.Debug("the plugin has ended", "status", p.status, "spliced", stats.Spliced, "copied", stats.Copied)
	p.stdout.close()
	p.stderr.close()
	// A host does not dial again after it has asked its plugin to exit.
	mayDialAgain := proc.Closed(p.announced) && p.status != 0 && !p.stopping.Load()
	p.process.keeper.release(mayDialAgain && p.keeperHoldsName())
	p.releaseTmp()
	used := p.process.Usage()
	used.RelayedBytes = stats.Spliced + stats.Copied
	p.spec.Reporter.Record(used)
}

// childMayServe reports whether the process, which has exited, may have left the serving
// to a child, as a script may.
func (p *Life) childMayServe() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	isServer := p.endpoint != nil && int(p.endpoint.server.Load()) == p.process.Pid
	return p.process.Status == 0 && proc.Closed(p.announced) && !isServer
}

// awaitHandshake returns when there is a handshake or will be none.
func (p *Life) awaitHandshake() {
	for exited := p.process.Exited; ; {
		select {
		case <-p.announced:
			return
		case <-p.abandoned:
			return
		case <-exited:
			if p.process.Status != 0 || p.expected.None {
				return
			}
			exited = nil // a child of it may still print the handshake
		case <-p.stdout.eof:
			if proc.Closed(p.announced) || p.expected.None {
				return
			}
			proc.Within(exitTimeout, p.process.Exited)
			if !proc.Closed(p.process.Exited) {
				p.fail(&finding.Finding{
					Kind: finding.ErrNoHandshake, Cause: p.spec.Name() + " closed its stdout without printing a handshake",
					Remedy: "check that it is a plugin",
				})
			}
			return
		}
	}
}

// awaitOutput waits for c, which closes when some output has ended or been read. Once the
// output is abandoned, it waits only briefly.
func (p *Life) awaitOutput(c <-chan struct{}) {
	select {
	case <-c:
	case <-p.abandoned:
		proc.Within(signalSkew, c) // allow a moment for buffered output
	}
}
