package supervisor

import (
	"cmp"
	"io"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/command/notice"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/denial"
	"github.com/plugin-shim/plugin-shim/internal/sys/proc"
	"github.com/plugin-shim/plugin-shim/internal/sys/wire"
)

// denialLog keeps a plugin's denials and audited uses, and passes them on. A new denial is
// sent at once. Counts and uses wait for the plugin's end.
type denialLog struct {
	*denial.Plugin
	events io.Writer

	mu              sync.Mutex
	denied, audited denial.List
	ended           bool
	// While these are open, the watchers wait for what is still to be sent.
	lines []notice.Line
}

func newDenialLog(w *denial.Plugin, events io.Writer) *denialLog {
	b := &denialLog{Plugin: w, events: events, denied: denial.List{Limit: denial.MaxListed}, audited: denial.List{Limit: denial.MaxAudited}}
	b.lines = []notice.Line{notice.Open(w.Watcher, 0), notice.Open(w.Auditor, 0)}
	if w.Auditor != "" {
		b.audited.Add(denial.Denial{Plugin: w.Path, Count: 1}) // it needs a rule, even if it uses nothing
	}
	return b
}

var started = time.Now()

// changedSinceStart reports whether a file was made, renamed or written after the plugin started.
func changedSinceStart(path string) bool {
	var st unix.Stat_t
	return unix.Stat(path, &st) == nil && st.Mode&unix.S_IFMT == unix.S_IFREG && time.Unix(st.Ctim.Unix()).After(started)
}

// record takes the uses of one call. It does not return if the plugin has to be stopped.
func (b *denialLog) record(_ int, call ...denial.Use) (release <-chan struct{}) {
	b.mu.Lock()
	defer b.mu.Unlock()
	var event Event
	known := len(b.denied.Items)
	for _, u := range call {
		if used := b.Audit(u, changedSinceStart); used != nil {
			if added := b.audited.Add(*used); added != nil && b.ended {
				b.flush(event)
			}
		}
	}
	for _, u := range b.Causes(call) {
		denied, stop := b.Judge(u)
		if denied != nil {
			b.denied.Add(*denied)
		}
		if stop {
			event.Stop = cmp.Or(event.Stop, denied)
		}
	}
	if event.Stop != nil || len(b.denied.Items) > known {
		b.flush(event)
	}
	if event.Stop != nil {
		// An exit would kill them only after it has closed the gate's sockets, and they could
		// act on those errors. They are stopped first, so that none sees another die.
		for _, sig := range []unix.Signal{unix.SIGSTOP, unix.SIGKILL} {
			for _, pid := range proc.Tracees() {
				_ = unix.Kill(pid, sig)
			}
		}
		os.Exit(0)
	}
	return nil
}

func (b *denialLog) pluginEnded() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.flush(Event{Ended: true})
	for _, line := range b.lines {
		line.Close()
	}
	b.ended, b.lines = true, nil
}

// flush sends what has been counted, along with an event.
func (b *denialLog) flush(event Event) {
	for uses := range slices.Chunk(b.audited.Drain(), notice.MaxDenials) {
		_ = notice.Send(b.Auditor, notice.Notice{Audited: uses})
	}
	event.Denials = b.denied.Drain()
	for denials := range slices.Chunk(event.Denials, notice.MaxDenials) {
		err := notice.Send(b.Watcher, notice.Notice{Denials: denials})
		event.Listed = err == nil
	}
	b.tell(event)
}

func (b *denialLog) tell(event Event) {
	_, _ = b.events.Write(append(wire.Encode(event), '\n'))
}
