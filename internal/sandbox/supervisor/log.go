package supervisor

import (
	"cmp"
	"io"
	"os"
	"slices"
	"sync"

	"github.com/plugin-shim/plugin-shim/internal/sandbox/denial"
	"github.com/plugin-shim/plugin-shim/internal/sys/finding"
	"github.com/plugin-shim/plugin-shim/internal/sys/proc"
	"github.com/plugin-shim/plugin-shim/internal/sys/wire"
)

// denialLog keeps a plugin's denials and audited uses, and passes them on. A new denial is
// sent at once. Counts and uses wait for the plugin's end.
type denialLog struct {
	*denial.Supervised
	events  io.Writer
	sendTo  func(watcher string, news News) error
	stopper stopper
	unit    func() string // the plugin's Terragrunt unit, or ""

	mu              sync.Mutex
	denied, audited denial.Tally
	ended           bool
	// While these are open, the watchers wait for what is still to be sent.
	lines []*wire.Uplink
}

func newDenialLog(w *denial.Supervised, events io.Writer, sendTo func(watcher string, news News) error) *denialLog {
	b := &denialLog{Supervised: w, events: events, sendTo: sendTo}
	b.lines = []*wire.Uplink{wire.OpenUplink(w.Watcher), wire.OpenUplink(w.Auditor)}
	b.denied.Limit, b.audited.Limit = denial.MaxListed, denial.MaxAudited
	b.unit = sync.OnceValue(func() string {
		if len(terragruntsAbove(os.Getppid())) == 0 {
			return ""
		}
		return w.Layers[0].Anchors.UnitOf(w.Dir).Dir
	})
	b.stopper.kill = b.kill
	if w.Auditor != "" {
		b.audited.Add(denial.Denial{Plugin: w.Path, Count: 1}) // it needs a rule, even if it uses nothing
		_ = sendTo(w.Auditor, News{Running: 1})
	}
	return b
}

// record takes the uses of one call of the thread tid, which is 0 if it is not known. If the call must not return to
// the plugin yet, record returns a channel that is closed when it may. It does not return if the plugin is killed.
func (b *denialLog) record(tid int, call ...denial.Use) (release <-chan struct{}) {
	stop, isLate := b.count(call)
	if stop == nil {
		return nil
	}
	how := b.stopper.begin(isLate)
	message := explain(*stop, how, b.stopper.host)
	b.mu.Lock()
	b.flush(message)
	b.mu.Unlock()
	return b.stopper.carryOut(how, tid, *stop, message)
}

// count adds a call to the lists, and returns its first denial under "stop". isLate says that the plugin has ended.
func (b *denialLog) count(call []denial.Use) (stop *denial.Denial, isLate bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	var isNews bool
	for _, u := range call {
		if used := b.Audit(u); used != nil {
			isNews = b.audited.Add(*used) != nil && b.ended || isNews
		}
	}
	for _, u := range b.Causes(call) {
		denied, stops := b.Judge(u)
		if denied != nil {
			denied.Unit = b.unit()
			isNews = b.denied.Add(*denied) != nil || isNews
		}
		if stops {
			stop = cmp.Or(stop, denied)
		}
	}
	if isNews && stop == nil {
		b.flush(nil)
	}
	return stop, b.ended
}

// kill ends the plugin and all that it has started, and then this process.
func (b *denialLog) kill(why *finding.Finding) {
	b.mu.Lock()
	b.flush(nil)
	b.leaveAudit()
	_ = wire.Write(b.events, event{Killed: why})
	// An exit would kill them only after it has closed the gate's sockets, and they could act on those errors.
	killTogether(proc.Tracees)
	os.Exit(0)
}

func (b *denialLog) pluginEnded() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.flush(nil)
	b.leaveAudit()
	_ = wire.Write(b.events, event{Ended: true})
	for _, line := range b.lines {
		line.Close()
	}
	b.ended, b.lines = true, nil
}

// leaveAudit tells the audit's watcher that the host may exit soon.
func (b *denialLog) leaveAudit() {
	if b.Auditor != "" && !b.ended {
		_ = b.sendTo(b.Auditor, News{Running: -1})
	}
}

// flush sends what has been counted, along with what that has led to.
func (b *denialLog) flush(stop *finding.Finding) {
	for uses := range slices.Chunk(b.audited.Drain(), MaxDenials) {
		_ = b.sendTo(b.Auditor, News{Audited: uses})
	}
	for denials := range slices.Chunk(b.denied.Drain(), MaxDenials) {
		b.send(News{Denials: denials, Stop: stop})
	}
}

func (b *denialLog) send(news News) {
	if err := b.sendTo(b.Watcher, news); err != nil {
		_ = wire.Write(b.events, event{News: &news})
	}
}
