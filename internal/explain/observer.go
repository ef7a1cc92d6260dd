// Package explain says why a plugin failed, and what it cost. Start with Observer, through which package launch shows
// it a plugin's life, and Ledger, which adds up a run's report.
package explain

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/plugin-shim/plugin-shim/internal/launch"
	"github.com/plugin-shim/plugin-shim/internal/sys/executable"
	"github.com/plugin-shim/plugin-shim/internal/sys/finding"
	"github.com/plugin-shim/plugin-shim/internal/sys/paths"
	"github.com/plugin-shim/plugin-shim/internal/sys/proc"
)

// answerTimeout is how long a plugin may take over the first reply on its socket. That reply is
// part of setting up the connection, so it never waits for a cloud. gRPC, and so Terraform, gives
// up on a connection after 20 s, and the plugin has to be named before then.
const answerTimeout = 15 * time.Second

// Observer is the launch.Observer that explains failures. It follows one plugin from its start, so that it can explain
// a silence or an end. Its methods may be called from any goroutine.
type Observer struct {
	file     string
	through  string // the program that starts it, if it is not executed itself
	pid      int
	expected launch.Expected
	tell     func(error) // is given what the user should know while the plugin runs
	oomKills int         // before the start

	mu             sync.Mutex
	stderr, stdout lastWords // before its handshake
	errTail        []byte    // the ends of both afterwards, when there is too much to read as it comes
	outTail        []byte
	goSignal       string // the signal that Go's runtime has named in a crash, which a long trace may follow
	serving, asked bool
	alarm          *time.Timer // goes off if the plugin keeps its host waiting
}

// Started starts to follow the plugin.
func (o *Observer) Started(spec *launch.Spec, pid int) {
	file, through := spec.Subject()
	o.through, o.pid = through, pid
	o.follow(paths.From(spec.Cmd.Dir, file), spec.Expected(), spec.Reporter.Notify)
}

func (o *Observer) follow(file string, expected launch.Expected, tell func(error)) {
	o.file, o.expected, o.tell, o.oomKills = file, expected, tell, oomKills()
	o.stderr.File, o.stdout.File = file, file
	o.alarm = time.AfterFunc(expected.Timeout, func() {
		if !expected.None {
			tell(silent(o.name(), expected.Timeout, activityOf(o.pid), o.lastWords()))
		}
	})
}

func (o *Observer) name() string { return filepath.Base(o.file) }

// RecordOutput takes what the plugin prints.
func (o *Observer) RecordOutput(chunk []byte, isStderr bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	switch {
	case o.serving && isStderr:
		from := max(0, len(o.errTail)-maxCrashHeading) // Go prints a crash in many small writes
		o.errTail = append(o.errTail, chunk...)
		o.goSignal = cmp.Or(signalOfGoCrash(o.errTail[from:]), o.goSignal)
		o.errTail = tailOf(o.errTail)
	case o.serving:
		o.outTail = tailOf(append(o.outTail, chunk...))
	case isStderr:
		o.stderr.Add(chunk)
	default:
		o.stdout.Add(chunk)
	}
}

func tailOf(text []byte) []byte { return slices.Delete(text, 0, max(0, len(text)-tailSize)) }

func (o *Observer) lastWords() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	complaint, level := lastSaid(string(o.errTail), o.file)
	printed, _ := lastSaid(string(o.outTail), o.file)
	if (level == routine || level == warning) && !o.stderr.finished().telling { // stderr is where programs complain
		complaint = cmp.Or(printed, complaint)
	}
	return cmp.Or(complaint, mostTelling(&o.stderr, &o.stdout))
}

// Announced takes the handshake. It returns an error if no host could make use of it.
func (o *Observer) Announced(line launch.Handshake) error {
	o.mu.Lock()
	o.serving = true
	o.alarm.Stop()
	o.mu.Unlock()
	if line.Core == "" && !o.expected.ThreeFields {
		return &finding.Finding{
			Kind:   finding.ErrNoHandshake,
			Cause:  o.name() + " printed a three-field handshake, so it is too old for any go-plugin host",
			Remedy: "install a newer release of it",
		}
	}
	// A wrong version is still passed on, since some hosts act on the error that they make of it.
	if wrong := WrongVersion(o.name(), line.App, o.expected.Versions); wrong != nil {
		o.tell(wrong)
	}
	return nil
}

// Asked is called before the host's bytes reach the plugin.
func (o *Observer) Asked() {
	o.mu.Lock()
	defer o.mu.Unlock()
	if !o.asked {
		o.asked, o.alarm = true, time.AfterFunc(answerTimeout, o.tellUnanswered)
	}
}

func (o *Observer) tellUnanswered() {
	cause := fmt.Sprintf("%s printed its handshake, but has not answered its host after %.0f s",
		o.name(), answerTimeout.Seconds())
	o.tell(stuck(cause, answerTimeout, activityOf(o.pid), o.lastWords()))
}

// Answered takes the start of the first bytes on the plugin's socket, and reports whether they
// refuse the host's TLS. Hosts would report that as a plugin that did not respond.
func (o *Observer) Answered(start []byte) (refused bool) {
	o.stopWaiting()
	o.mu.Lock()
	o.stderr, o.stdout = lastWords{}, lastWords{} // it has lived on since, so those are not its last words
	o.mu.Unlock()
	// An alert record: its type, a version, a length of two, a level and a code.
	if len(start) < 7 || !bytes.HasPrefix(start, []byte{21, 3}) || start[3] != 0 || start[4] != 2 {
		return false
	}
	found := &finding.Finding{Cause: fmt.Sprintf("%s refused its host's TLS handshake (alert %d)", o.name(), start[6])}
	if o.expected.BreaksTLS {
		found.Cause, found.Remedy = found.Cause+", and "+FIPSCause, FIPSRemedy
	}
	o.tell(found)
	return true
}

// stopWaiting ends the warnings about a plugin that keeps its host waiting.
func (o *Observer) stopWaiting() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.asked = true
	o.alarm.Stop()
}

// Exited tells of a crash, and returns the cause of an early end.
func (o *Observer) Exited(status syscall.WaitStatus, ending launch.Ending) error {
	o.stopWaiting()
	switch ending {
	case launch.Early:
		found := endedEarly(o.evidence(status))
		if errors.Is(found, finding.ErrOutOfMemory) {
			o.tell(found) // the watcher adds how many copies ran
		}
		return found
	case launch.Crashed:
		if found := crashed(o.evidence(status)); found != nil {
			o.tell(found)
		}
	}
	return nil
}

func (o *Observer) evidence(status syscall.WaitStatus) exit {
	e := exit{
		File: executable.Inspect(o.file), Through: o.through, Status: status, LastWords: o.lastWords(),
		OOMKills: oomKills() - o.oomKills, Tasks: proc.TaskLimit(),
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	e.GoSignal, e.HasGoTrace = o.goSignal, bytes.Contains(o.errTail, []byte("\ngoroutine "))
	return e
}
