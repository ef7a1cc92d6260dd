package launcher

import (
	"time"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/diagnose"
)

const (
	// handshakeWarning comes shortly before hosts give up, at 60 s. It is only
	// a warning, as some hosts wait longer.
	handshakeWarning = 55 * time.Second
	// exitPatience is how long an exit may take once its first sign has shown.
	exitPatience = time.Second
	// A signal sent to the process group may kill the plugin a moment before
	// this process hears of it.
	signalSkew = 50 * time.Millisecond
)

// supervise sees a started plugin through to its end.
func (p *Plugin) supervise() {
	defer close(p.done)
	p.stdout.start()
	p.stderr.start()
	oomKills := diagnose.OOMKills()

	detached := p.awaitHandshake()
	awaitSweep := p.tmp.sweep()
	<-p.process.exited
	if detached {
		p.await(p.stdout.eof)
	}
	p.await(background(func() { p.stdout.flush(); p.stderr.flush() }))
	endpoint := p.finalEndpoint()
	p.explain(oomKills)
	close(p.explained)

	awaitSweep()
	endpoint.removeFiles()
	p.tmp.remove()
	if endpoint.relay != nil {
		p.await(endpoint.relay.Drain())
	}
	stats := endpoint.close()
	p.opts.Logger.Debug("the plugin has ended", "status", p.status, "spliced", stats.Spliced, "copied", stats.Copied)
	p.stdout.close()
	p.stderr.close()
}

// awaitHandshake returns when there is a handshake or will be none. It reports
// whether the process has left the serving to a child, as a script may.
func (p *Plugin) awaitHandshake() (detached bool) {
	warning, exited := time.After(handshakeWarning), p.process.exited
	for {
		select {
		case <-p.announced:
			return detached
		case <-p.abandoned:
			return false
		case <-warning:
			p.opts.Notify(diagnose.Silent(p.name(), handshakeWarning, p.lastWords()))
		case <-exited:
			if p.process.status != 0 {
				return false
			}
			detached, exited = true, nil
		case <-p.stdout.eof:
			if !closed(p.announced) && !within(exitPatience, p.process.exited) {
				p.fail(&diagnose.Finding{Cause: p.name() + " closed its stdout without printing a handshake", Remedy: "check that it is a plugin"})
			}
			return false
		}
	}
}

// await waits for something that depends on the host's reading.
func (p *Plugin) await(c <-chan struct{}) {
	select {
	case <-c:
	case <-p.abandoned:
		within(signalSkew, c) // what can be delivered at once, is
	}
}

// explain settles the status, and says what went wrong if anything did.
func (p *Plugin) explain(oomKillsBefore int) {
	status := p.process.status
	p.status = diagnose.ExitStatus(status)
	evidence := func() diagnose.Exit {
		return diagnose.Exit{File: diagnose.Inspect(p.path), Status: status, LastWords: p.lastWords(), OOMKills: diagnose.OOMKills() - oomKillsBefore}
	}
	p.mu.Lock()
	failure := p.failure
	p.mu.Unlock()
	switch {
	case failure != nil:
		p.status = diagnose.StatusFailed
	case closed(p.announced):
		if status.Signaled() && !p.wasAskedFor(status.Signal()) {
			p.opts.Notify(diagnose.Killed(evidence()))
		}
	case p.tmp.unusable != nil && !status.Signaled():
		failure, p.status = p.tmp.unusable, diagnose.StatusFailed
	default:
		failure = diagnose.EndedEarly(evidence())
	}
	p.mu.Lock()
	p.failure = failure
	p.mu.Unlock()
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
func (p *Plugin) awaitExplanation() {
	exiting, known := p.process.exiting()
	if exiting || !known && within(5*time.Millisecond, p.process.exited) {
		within(exitPatience, p.explained)
	}
}
