// Package watch is the watcher: a process that traces an unmodified host and turns
// each plugin launch into a launch of `shim wrap`. It also prints for the
// wrappers, holds what must last as long as the run, and makes the report.
// Start with choices.go, which says what is traced and what is a launch.
package watch

import (
	"fmt"
	"os"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/command/settings"
	"github.com/plugin-shim/plugin-shim/internal/explain"
	"github.com/plugin-shim/plugin-shim/internal/intercept"
	"github.com/plugin-shim/plugin-shim/internal/launch/hosts"
	"github.com/plugin-shim/plugin-shim/internal/launch/shortdir"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/denial"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/supervisor"
	"github.com/plugin-shim/plugin-shim/internal/sys/finding"
	"github.com/plugin-shim/plugin-shim/internal/sys/proc"
)

type watcher struct {
	settings.Config
	args []string // the host's
	mode mode
	log  hclog.Logger

	notices    noticeServer
	ledger     *explain.Ledger
	reportFile *os.File
	holdings   holdings
	exit       auditExit
	shown      sync.Map // texts that are shown only once

	listsMu          sync.Mutex
	denials, audited denial.Tally
	hiddenWarnings   []string // they are shown if the host fails, as they may say why

	refusedTasks   int // by the cgroup, when the host started
	rootHandedOver bool
	ending         sync.Once
	ended          chan struct{}
	closed         atomic.Bool // notices no longer reach the user
	draftFailed    atomic.Bool
}

func watch(root int, m settings.Message, attached func(intercept.Refusal)) {
	c := m.Config
	w := &watcher{
		Config: c, args: m.Args, log: c.Logger(false),
		ledger: explain.NewLedger(), ended: make(chan struct{}),
		mode: mode{follow: c.Follows(), enforces: c.Enforces()},
	}
	w.holdings.limit = holdLimit()
	w.denials.Limit, w.audited.Limit = denial.MaxListed, denial.MaxAudited
	defer w.dismissStandby()
	if c.Enforces() {
		reserveThreads()
	}
	_ = unix.Dup3(stderrFD, 2, 0)
	_ = unix.Close(stderrFD)
	if c.ReportFile != "" {
		w.reportFile = os.NewFile(reportFD, c.ReportFile)
	}
	if c.Audit != "" || w.endsOuterAudit() {
		w.exit.guard, w.exit.running = intercept.NewExitGuard(root, w.rootExiting), map[int]bool{}
	}
	w.notices = noticeServer{Address: c.Run.Watcher, Take: w.take, Ended: w.ledger.End, HungUp: w.hungUp}
	if err := w.notices.Start(); err != nil {
		w.log.Debug("notices will go to the host's log", "reason", err)
		w.Run.Watcher = ""
	}
	tracing := intercept.Config{
		Root:      &program{w: w, process: process{belowFrontEnd: true}, units: inheritedUnits(c)},
		Variables: append([]string{hosts.ReattachVar}, hosts.MarkNames...),
		HoldAll:   c.Enforces(), HandOver: w.handOver, RootEnded: w.rootEnded, Exit: w.exit.guard,
	}
	err := intercept.Trace(root, tracing, func(r intercept.Refusal) {
		attached(r)
		w.refusedTasks = proc.RefusedTasks() // while the kernel loads the host
	})
	if err != nil {
		w.warn(fmt.Errorf("later plugins can't be wrapped: %w", err))
	}
	if w.rootHandedOver {
		// The inner run's watcher says when the root ends, unless it is killed.
		go func() { awaitReaping(root); w.end(-1) }()
		<-w.ended
	}
	// An inner watcher may be waiting for its answer, and a wrapper that is killed now
	// may leave a directory.
	w.notices.AwaitLaunches(reportTimeout)
	w.sweep()
}

// reserveThreads starts all the threads that the watcher will need, before the host starts. Go
// crashes when it can't make a thread, and under isolation the kernel then kills the host too.
func reserveThreads() {
	const count = 7
	var locked sync.WaitGroup
	locked.Add(count)
	for range count {
		go func() {
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			locked.Done()
			locked.Wait()
		}()
	}
	locked.Wait()
}

// sweep also cleans up after a wrapper that was killed before it had named its directory.
func (w *watcher) sweep() {
	w.holdings.releaseDirs()
	shortdir.Sweep(w.Run.TmpDir, "")
	shortdir.Sweep(w.Dir, "")
}

// awaitReaping returns when a process has ended and no watcher holds it back any more.
func awaitReaping(pid int) {
	proc.AwaitExit(pid)
	for deadline := time.Now().Add(2 * reportTimeout); unix.Kill(pid, 0) == nil && time.Now().Before(deadline); {
		time.Sleep(10 * time.Millisecond)
	}
}

func (w *watcher) warn(err error) {
	if w.Warns() {
		w.showOnce(finding.Warning(err))
	} else if w.HidesWarnings() {
		w.listsMu.Lock()
		defer w.listsMu.Unlock()
		if text := finding.Warning(err); !slices.Contains(w.hiddenWarnings, text) {
			w.hiddenWarnings = append(w.hiddenWarnings, text)
		}
	}
}

func (w *watcher) showOnce(text string) {
	if _, again := w.shown.LoadOrStore(text, true); !again {
		show(text)
	}
}

// hostTimeout bounds what the watcher does while the host stands still.
const hostTimeout = 500 * time.Millisecond

func show(text string) {
	proc.Within(hostTimeout, proc.Background(func() { fmt.Fprint(os.Stderr, text) }))
}

func (w *watcher) handOver(asker intercept.Program, isRoot, isLetGo bool) string {
	c := w.Config
	c.Run.AfterStop = asker.(*program).units.areStopped()
	if isLetGo {
		w.log.Debug("handing over to another shim run")
		w.ledger.HandedOver()
		w.rootHandedOver = w.rootHandedOver || isRoot && w.Run.Watcher != ""
		c.Run.HandsOverRoot = isRoot
	}
	return c.Handover()
}

// take deals with a notice. It turns down one that comes too late for the user to see. An inner run that has
// ended this one is turned down if the draft was lost.
func (w *watcher) take(n Notice) (isAccepted bool) {
	w.takeNews(n.News, n.InnerDenials)
	if n.Running != 0 {
		w.exit.set(n.Sender, n.Running > 0)
	}
	if n.OutOfMemory != "" {
		w.explainMemory(n)
	} else if n.Text != "" {
		w.showOnce(n.Text)
	}
	if n.Hold != "" {
		w.holdings.add(n.Hold, n.File)
	}
	w.ledger.Add(n.Launch, n.Start, n.Usage)
	if n.Inner != nil {
		w.ledger.AddRun(*n.Inner)
		if n.Inner.RootStatus != nil {
			w.end(*n.Inner.RootStatus)
			return !w.draftFailed.Load()
		}
	}
	return !w.closed.Load()
}

// takeNews keeps a supervisor's denials and uses, and shows a new denial at once. An inner run has shown its own.
func (w *watcher) takeNews(news supervisor.News, inner []denial.Denial) {
	w.listsMu.Lock()
	w.audited.Add(news.Audited...)
	w.denials.Add(inner...)
	added := w.denials.Add(news.Denials...)
	w.listsMu.Unlock()
	switch {
	case w.Log == hclog.Off || w.closed.Load():
	case news.Warning != nil:
		w.warn(news.Warning)
	case news.Stop != nil && len(added) > 0:
		w.showOnce(finding.Render(news.Stop))
	default:
		for _, d := range added {
			show(d.Announce())
		}
	}
}
