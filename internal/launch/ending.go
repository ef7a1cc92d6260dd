package launch

import (
	"cmp"
	"time"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/sys/finding"
	"github.com/plugin-shim/plugin-shim/internal/sys/proc"
)

// This file is how a plugin's end is judged and explained.

const (
	// exitTimeout is how long an exit may take once its first sign has shown.
	exitTimeout = time.Second
	// A signal sent to the process group may kill the plugin a moment before this process hears of it.
	signalSkew = 50 * time.Millisecond
)

// settleStatus sets the status, and says what went wrong if anything did.
func (p *Life) settleStatus() {
	var stopped error
	if p.spec.Sandbox != nil {
		stopped = p.spec.Sandbox.Wait()
	}
	served := proc.Closed(p.announced)
	if stopped != nil && served {
		p.spec.Reporter.Notify(stopped)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	status, ending, failed := p.process.Status, Ordinary, true
	p.status, p.failure = finding.ExitStatus(status), cmp.Or(stopped, p.failure)
	switch {
	case p.failure != nil:
		p.status = finding.StatusFailed
	case status == 0 && (served || p.expected.None), served && status.Signaled() && p.wasAskedFor(status.Signal()):
		failed = false
	case served:
		// An exit with a status is worth a word only if it fails a request, and was not asked for.
		wasInUse := p.endpoint.server.Load() != 0 || p.spec.Watcher != nil
		if status.Signaled() || wasInUse && p.signalled.Load() == 0 {
			ending = Crashed
		}
	case p.tmp.unusable != nil && !status.Signaled():
		p.failure, p.status = p.tmp.unusable, finding.StatusFailed
	default:
		ending = Early
	}
	p.failure = cmp.Or(p.failure, p.spec.Observer.Exited(status, ending))
	if failed {
		p.spec.Reporter.Record(Usage{Failed: true})
	}
}

func (p *Life) wasAskedFor(sig unix.Signal) bool {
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
func (p *Life) awaitExplanation(server int) {
	var dying bool
	if server > 0 && proc.Works() {
		dying = proc.Exiting(server)
	} else {
		dying = proc.Within(5*time.Millisecond, p.stdout.eof)
	}
	if dying {
		proc.Within(exitTimeout, p.explained)
	}
}
