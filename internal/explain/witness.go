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
	"github.com/plugin-shim/plugin-shim/internal/sys/proc"
)

// subject is what a Witness is told of its plugin.
type subject struct {
	File     string
	Through  string // the program that starts it, if it is not executed itself
	Pid      int
	Expected launch.Expected
	// Tell is given what the user should know while the plugin runs.
	Tell func(error)
}

// witness follows one plugin from its start, so that it can explain a silence or an end.
// Its methods may be called from any goroutine.
type witness struct {
	subject
	oomKills int // before the start

	mu             sync.Mutex
	stderr, stdout LastWords // before its handshake
	errTail        []byte    // the ends of both afterwards, when there is too much to read as it comes
	outTail        []byte
	goSignal       string // the signal that Go's runtime has named in a crash, which a long trace may follow
	serving, asked bool
	alarm          *time.Timer // goes off if the plugin keeps its host waiting
}

// newWitness is called when the plugin has started.
func newWitness(p subject) *witness {
	w := &witness{subject: p, oomKills: OOMKills()}
	w.stderr.File, w.stdout.File = p.File, p.File
	w.alarm = time.AfterFunc(p.Expected.Timeout, func() {
		if !p.Expected.None {
			w.Tell(Silent(w.name(), p.Expected.Timeout, w.activity(), w.lastWords()))
		}
	})
	return w
}

func (w *witness) name() string { return filepath.Base(w.File) }

func (w *witness) activity() Activity {
	return activityOf(append(proc.Descendants(w.Pid), w.Pid))
}

// RecordOutput takes what the plugin prints.
func (w *witness) RecordOutput(chunk []byte, isStderr bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	switch {
	case w.serving && isStderr:
		from := max(0, len(w.errTail)-maxCrashHeading) // Go prints a crash in many small writes
		w.errTail = append(w.errTail, chunk...)
		w.goSignal = cmp.Or(signalOfGoCrash(w.errTail[from:]), w.goSignal)
		w.errTail = tailOf(w.errTail)
	case w.serving:
		w.outTail = tailOf(append(w.outTail, chunk...))
	case isStderr:
		w.stderr.Add(chunk)
	default:
		w.stdout.Add(chunk)
	}
}

func tailOf(text []byte) []byte { return slices.Delete(text, 0, max(0, len(text)-tailSize)) }

func (w *witness) lastWords() string {
	w.mu.Lock()
	defer w.mu.Unlock()
	complaint, level := lastSaid(string(w.errTail), w.File)
	printed, _ := lastSaid(string(w.outTail), w.File)
	if (level == routine || level == warning) && !w.stderr.finished().telling { // stderr is where programs complain
		complaint = cmp.Or(printed, complaint)
	}
	return cmp.Or(complaint, mostTelling(&w.stderr, &w.stdout))
}

// Announced takes the handshake. It returns an error if no host could make use of it.
func (w *witness) Announced(line launch.Handshake) error {
	w.mu.Lock()
	w.serving = true
	w.alarm.Stop()
	w.mu.Unlock()
	if line.Core == "" && !w.Expected.ThreeFields {
		return &finding.Finding{
			Kind:   finding.ErrNoHandshake,
			Cause:  w.name() + " printed a three-field handshake, so it is too old for any go-plugin host",
			Remedy: "install a newer release of it",
		}
	}
	// A wrong version is still passed on, since some hosts act on the error that they make of it.
	if wrong := WrongVersion(w.name(), line.App, w.Expected.Versions); wrong != nil {
		w.Tell(wrong)
	}
	return nil
}

// Asked is called before the host's bytes reach the plugin.
func (w *witness) Asked() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.asked {
		w.asked, w.alarm = true, time.AfterFunc(answerTimeout, w.tellUnanswered)
	}
}

func (w *witness) tellUnanswered() {
	cause := fmt.Sprintf("%s printed its handshake, but has not answered its host after %.0f s",
		w.name(), answerTimeout.Seconds())
	w.Tell(stuck(cause, answerTimeout, w.activity(), w.lastWords()))
}

// Answered takes the start of the first bytes on the plugin's socket, and reports whether they
// refuse the host's TLS. Hosts would report that as a plugin that did not respond.
func (w *witness) Answered(start []byte) (refused bool) {
	w.StopWaiting()
	w.mu.Lock()
	w.stderr, w.stdout = LastWords{}, LastWords{} // it has lived on since, so those are not its last words
	w.mu.Unlock()
	// An alert record: its type, a version, a length of two, a level and a code.
	if len(start) < 7 || !bytes.HasPrefix(start, []byte{21, 3}) || start[3] != 0 || start[4] != 2 {
		return false
	}
	found := &finding.Finding{Cause: fmt.Sprintf("%s refused its host's TLS handshake (alert %d)", w.name(), start[6])}
	if w.Expected.BreaksTLS {
		found.Cause, found.Remedy = found.Cause+", and "+FIPSCause, FIPSRemedy
	}
	w.Tell(found)
	return true
}

// StopWaiting ends the warnings about a plugin that keeps its host waiting.
func (w *witness) StopWaiting() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.asked = true
	w.alarm.Stop()
}

// Exit gathers the evidence of the plugin's end.
func (w *witness) Exit(status syscall.WaitStatus) Exit {
	return Exit{
		File: executable.Inspect(w.File), Through: w.Through, Status: status, LastWords: w.lastWords(),
		OOMKills: OOMKills() - w.oomKills, Tasks: proc.TaskLimit(),
	}
}

// endedEarly explains an end before the handshake.
func (w *witness) EndedEarly(status syscall.WaitStatus) error {
	found := endedEarly(w.Exit(status))
	if errors.Is(found, finding.ErrOutOfMemory) {
		w.Tell(found) // the watcher adds how many copies ran
	}
	return found
}

// Crashed tells of an end after the handshake, unless hosts explain it themselves,
// as they do Ctrl-C and a Go panic.
func (w *witness) Crashed(status syscall.WaitStatus) {
	e := w.Exit(status)
	w.mu.Lock()
	panicked := status.ExitStatus() == 2 && bytes.Contains(w.errTail, []byte("\ngoroutine "))
	signal := w.goSignal
	w.mu.Unlock()
	switch {
	case status.Signaled():
		w.Tell(killed(e))
	case status.ExitStatus() == finding.StatusSignalBase+int(syscall.SIGINT):
	case panicked && e.Tasks.Tight(): // the first line of a long trace is gone by now
		w.Tell(proc.MaybeOutOfTasks(e.name()+" crashed", e.Tasks))
	case status.ExitStatus() == 2 && signal != "":
		w.Tell(crashedOn(signal, e))
	case !panicked:
		w.Tell(quit(e))
	}
}
