package launcher

import (
	"cmp"
	"time"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/command/notice"
	"github.com/plugin-shim/plugin-shim/internal/sys/await"
	"github.com/plugin-shim/plugin-shim/internal/sys/finding"
	"github.com/plugin-shim/plugin-shim/internal/sys/proc"
	"github.com/plugin-shim/plugin-shim/internal/sys/sock"
)

const (
	// exitTimeout is how long an exit may take once its first sign has shown.
	exitTimeout = time.Second
	// A signal sent to the process group may kill the plugin a moment before
	// this process hears of it.
	signalSkew = 50 * time.Millisecond
)

// live sees a started plugin through to its end.
func (p *Plugin) live() {
	defer close(p.done)
	p.stdout.start(nil)
	p.stderr.start(p.announced)

	p.awaitHandshake()
	<-p.process.Exited
	if !await.Closed(p.announced) {
		p.witness.StopWaiting()
	}
	// The process may have been a script, with the real plugin still running behind it.
	// A script may pipe that plugin's stdout elsewhere, so a stop waits for stderr to end too.
	if p.childMayServe() || p.stopping.Load() {
		p.awaitOutput(p.stdout.eof)
	}
	if p.stopping.Load() && p.stderr != nil {
		p.awaitOutput(p.stderr.eof)
	}
	p.awaitOutput(await.Background(func() { p.stdout.flush(); p.stderr.flush() }))
	endpoint := p.finalEndpoint()
	p.witness.StopWaiting()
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
	p.opts.Logger.Debug("the plugin has ended", "status", p.status, "spliced", stats.Spliced, "copied", stats.Copied)
	p.stdout.close()
	p.stderr.close()
	// A host does not dial again after it has asked its plugin to exit.
	p.process.Release(p.d.HoldName && await.Closed(p.announced) && p.status != 0 && !p.stopping.Load())
	p.tmp.release()
	used := p.process.Usage()
	used.RelayedBytes = stats.Spliced + stats.Copied
	p.record(used)
	p.watcher.Close()
}

// childMayServe reports whether the process, which has exited, may have left the serving
// to a child, as a script may.
func (p *Plugin) childMayServe() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	isServer := p.endpoint != nil && int(p.endpoint.server.Load()) == p.process.Pid
	return p.process.Status == 0 && await.Closed(p.announced) && !isServer
}

// awaitHandshake returns when there is a handshake or will be none.
func (p *Plugin) awaitHandshake() {
	for exited := p.process.Exited; ; {
		select {
		case <-p.announced:
			return
		case <-p.abandoned:
			return
		case <-exited:
			if p.process.Status != 0 || p.d.Handshake.None {
				return
			}
			exited = nil // a child of it may still print the handshake
		case <-p.stdout.eof:
			if await.Closed(p.announced) || p.d.Handshake.None {
				return
			}
			await.Within(exitTimeout, p.process.Exited)
			if !await.Closed(p.process.Exited) {
				p.fail(&finding.Finding{Kind: finding.ErrNoHandshake, Cause: p.name() + " closed its stdout without printing a handshake", Remedy: "check that it is a plugin"})
			}
			return
		}
	}
}

// awaitOutput waits for c, which closes when some output has ended or been read. Once the
// output is abandoned, it waits only briefly.
func (p *Plugin) awaitOutput(c <-chan struct{}) {
	select {
	case <-c:
	case <-p.abandoned:
		await.Within(signalSkew, c) // allow a moment for buffered output
	}
}

// settleStatus sets the status, and says what went wrong if anything did.
func (p *Plugin) settleStatus() {
	status, stopped := p.process.Status, p.supervisor.Wait()
	if stopped != nil && await.Closed(p.announced) {
		p.notify(stopped)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.status = finding.ExitStatus(status)
	p.failure = cmp.Or(stopped, p.failure)
	switch {
	case p.failure != nil:
		p.status = finding.StatusFailed
	case await.Closed(p.announced):
		if status == 0 || status.Signaled() && p.wasAskedFor(status.Signal()) {
			return
		}
		// An exit with a status is worth a word only if it fails a request, and was not asked for.
		wasInUse := p.endpoint.server.Load() != 0 || p.d.Watcher != ""
		if status.Signaled() || wasInUse && p.signalled.Load() == 0 {
			p.witness.Crashed(status)
		}
	case p.d.Handshake.None && status == 0:
		return
	case p.tmp.unusable != nil && !status.Signaled():
		p.failure, p.status = p.tmp.unusable, finding.StatusFailed
	default:
		p.failure = p.witness.EndedEarly(status)
	}
	p.record(notice.Usage{Failed: true})
}

func (p *Plugin) wasAskedFor(sig unix.Signal) bool {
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
func (p *Plugin) awaitExplanation(server int) {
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
