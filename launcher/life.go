//go:build linux

package launcher

import (
	"cmp"
	"io"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/launch"
	"github.com/plugin-shim/plugin-shim/internal/launch/child"
	"github.com/plugin-shim/plugin-shim/internal/launch/handshake"
	"github.com/plugin-shim/plugin-shim/internal/sys/await"
	"github.com/plugin-shim/plugin-shim/internal/sys/finding"
	"github.com/plugin-shim/plugin-shim/internal/sys/proc"
	"github.com/plugin-shim/plugin-shim/internal/sys/sock"
)

// life is a plugin that this process has started.
type life struct {
	spec launch.Spec
	Parts

	tmp      *tempDirs
	abstract abstractName
	process  *child.Process
	began    time.Time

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

func newLife(cmd *exec.Cmd, spec launch.Spec, parts Parts) *life {
	out := cmp.Or(cmd.Stdout, io.Discard)
	if hostIsGoPlugin := spec.Handshake.Core != ""; hostIsGoPlugin && !spec.Handshake.None {
		out = &handshake.ShortLines{To: out}
	}
	return &life{
		spec: spec, Parts: parts, began: time.Now(),
		out: out, errOut: cmp.Or(cmd.Stderr, io.Discard),
		scanner:   &handshake.Scanner{Core: spec.Handshake.Core, Exists: addressExists},
		announced: make(chan struct{}), abandoned: make(chan struct{}),
		explained: make(chan struct{}), done: make(chan struct{}),
	}
}

func (p *life) name() string      { return filepath.Base(p.spec.File) }
func (p *life) pid() int          { return p.process.Pid }
func (p *life) denials() []Denial { return nil }

func (p *life) wait() (status int, err error) {
	<-p.done
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.status, p.failure
}

// start prepares the plugin's directories and address, and starts its process.
func (p *life) start(cmd *exec.Cmd) error {
	if err := p.prepareTempDirs(); err != nil {
		return err
	}
	if slices.Contains(p.spec.Transports, launch.Abstract) {
		p.abstract = newAbstractName()
	}
	if err := p.spawn(cmd); err != nil {
		p.tmp.release()
		_ = p.abstract.socket.Close()
		return err
	}
	p.Observer.Started(p.process.Pid)
	if p.abstract.socket != nil {
		p.Reporter.Hold(p.abstract.address, p.abstract.fd)
	}
	return nil
}

// live sees a started plugin through to its end.
func (p *life) live() {
	defer close(p.done)
	p.stdout.start(nil)
	p.stderr.start(p.announced)

	p.awaitHandshake()
	<-p.process.Exited
	// The process may have been a script, with the real plugin still running behind it.
	// A script may pipe that plugin's stdout elsewhere, so a stop waits for stderr to end too.
	if p.childMayServe() || p.stopping.Load() {
		p.awaitOutput(p.stdout.eof)
	}
	if p.stopping.Load() && p.stderr != nil {
		p.awaitOutput(p.stderr.eof)
	}
	p.awaitOutput(await.Background(func() { p.stdout.flush(); p.stderr.flush() }))
	if p.process.Status != 0 && p.spec.Keeper == nil { // nobody else would end a plugin that a failed script has left
		p.signalAll(unix.SIGKILL)
	}
	endpoint := p.finalEndpoint()
	p.settleStatus()
	close(p.explained)

	endpoint.removeFiles()
	if endpoint.relay != nil {
		p.awaitOutput(endpoint.relay.Drain())
	}
	stats := endpoint.close()
	if p.abstract.socket != nil {
		sock.Refuse(p.abstract.fd)
	}
	p.Logger.Debug("the plugin has ended", "status", p.status, "spliced", stats.Spliced, "copied", stats.Copied)
	p.stdout.close()
	p.stderr.close()
	// A host does not dial again after it has asked its plugin to exit.
	mayDialAgain := await.Closed(p.announced) && p.status != 0 && !p.stopping.Load()
	p.process.Release(mayDialAgain && p.spec.Keeper != nil && p.spec.Keeper.HoldName)
	p.tmp.release()
	used := p.process.Usage()
	used.RelayedBytes = stats.Spliced + stats.Copied
	p.Reporter.Record(used)
}

// childMayServe reports whether the process, which has exited, may have left the serving
// to a child, as a script may.
func (p *life) childMayServe() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	isServer := p.endpoint != nil && int(p.endpoint.server.Load()) == p.process.Pid
	return p.process.Status == 0 && await.Closed(p.announced) && !isServer
}

// awaitHandshake returns when there is a handshake or will be none.
func (p *life) awaitHandshake() {
	for exited := p.process.Exited; ; {
		select {
		case <-p.announced:
			return
		case <-p.abandoned:
			return
		case <-exited:
			if p.process.Status != 0 || p.spec.Handshake.None {
				return
			}
			exited = nil // a child of it may still print the handshake
		case <-p.stdout.eof:
			if await.Closed(p.announced) || p.spec.Handshake.None {
				return
			}
			await.Within(exitTimeout, p.process.Exited)
			if !await.Closed(p.process.Exited) {
				p.fail(&finding.Finding{
					Kind: finding.ErrNoHandshake, Cause: p.name() + " closed its stdout without printing a handshake",
					Remedy: "check that it is a plugin",
				})
			}
			return
		}
	}
}

// awaitOutput waits for c, which closes when some output has ended or been read. Once the
// output is abandoned, it waits only briefly.
func (p *life) awaitOutput(c <-chan struct{}) {
	select {
	case <-c:
	case <-p.abandoned:
		await.Within(signalSkew, c) // allow a moment for buffered output
	}
}

// settleStatus sets the status, and says what went wrong if anything did.
func (p *life) settleStatus() {
	var stopped error
	if p.Sandbox != nil {
		stopped = p.Sandbox.Wait()
	}
	served := await.Closed(p.announced)
	if stopped != nil && served {
		p.Reporter.Notify(stopped)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	status, ending, failed := p.process.Status, launch.Ordinary, true
	p.status, p.failure = finding.ExitStatus(status), cmp.Or(stopped, p.failure)
	switch {
	case p.failure != nil:
		p.status = finding.StatusFailed
	case status == 0 && (served || p.spec.Handshake.None), served && status.Signaled() && p.wasAskedFor(status.Signal()):
		failed = false
	case served:
		// An exit with a status is worth a word only if it fails a request, and was not asked for.
		wasInUse := p.endpoint.server.Load() != 0 || p.spec.Keeper != nil && p.spec.Keeper.Watcher != 0
		if status.Signaled() || wasInUse && p.signalled.Load() == 0 {
			ending = launch.Crashed
		}
	case p.tmp.unusable != nil && !status.Signaled():
		p.failure, p.status = p.tmp.unusable, finding.StatusFailed
	default:
		ending = launch.Early
	}
	p.failure = cmp.Or(p.failure, p.Observer.Exited(status, ending))
	if failed {
		p.Reporter.Record(launch.Usage{Failed: true})
	}
}

func (p *life) wasAskedFor(sig unix.Signal) bool {
	if sig == unix.SIGINT {
		return true // Ctrl-C, which the host reports
	}
	if sig != unix.SIGKILL && p.signalled.Load()&(1<<sig) == 0 {
		time.Sleep(signalSkew)
	}
	return p.signalled.Load()&(1<<sig) != 0
}

// awaitExplanation holds back the news that a dying plugin has closed a
// connection. On that news a host kills this process, and the plugin's panic
// trace and the cause of its death would be lost.
func (p *life) awaitExplanation(server int) {
	var dying bool
	if server > 0 && proc.Works() {
		dying = proc.Exiting(server)
	} else {
		dying = await.Within(5*time.Millisecond, p.stdout.eof)
	}
	if dying {
		await.Within(exitTimeout, p.explained)
	}
}
