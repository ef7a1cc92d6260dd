// Package watch is the watcher: a process that traces an unmodified host and turns
// each plugin launch into a launch of `shim wrap`. It also prints for the
// wrappers, holds what must last as long as the run, and makes the report.
package watch

import (
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/command/notice"
	"github.com/plugin-shim/plugin-shim/internal/command/settings"
	"github.com/plugin-shim/plugin-shim/internal/explain/report"
	"github.com/plugin-shim/plugin-shim/internal/intercept"
	"github.com/plugin-shim/plugin-shim/internal/launch/hosts"
	"github.com/plugin-shim/plugin-shim/internal/launch/shortdir"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/denial"
	"github.com/plugin-shim/plugin-shim/internal/sys/await"
	"github.com/plugin-shim/plugin-shim/internal/sys/finding"
	"github.com/plugin-shim/plugin-shim/internal/sys/limits"
)

type watcher struct {
	settings.Config
	args     []string // the host's
	mode     mode
	log      hclog.Logger
	programs map[programKey]hosts.Program // belongs to the tracer

	notices    notice.Server
	ledger     *report.Ledger
	reportFile *os.File
	holdings   holdings
	shown      sync.Map // texts that are shown only once

	refusedTasks   int // by the cgroup, when the host started
	rootHandedOver bool
	ending         sync.Once
	ended          chan struct{}
}

func watch(root int, m settings.Message, attached func(intercept.Refusal)) error {
	// The watcher ends only with the host.
	signal.Ignore(unix.SIGINT, unix.SIGTERM, unix.SIGHUP, unix.SIGQUIT, unix.SIGPIPE)
	c := m.Config
	w := &watcher{
		Config: c, args: m.Args, log: c.Logger(false), programs: map[programKey]hosts.Program{}, ledger: report.NewLedger(), ended: make(chan struct{}),
		mode: mode{follow: c.Follows(), wrapper: len(c.Wrapper) > 0, isolating: c.Isolating()},
	}
	w.holdings.limit = holdLimit()
	if w.mode.isolating {
		reserveThreads()
	}
	_ = unix.Dup3(stderrFD, 2, 0)
	_ = unix.Close(stderrFD)
	if c.ReportFile != "" {
		w.reportFile = os.NewFile(reportFD, c.ReportFile)
	}
	w.notices = notice.Server{Address: c.Run.Watcher, Take: w.take, Ended: w.ledger.End}
	if err := w.notices.Start(); err != nil {
		w.log.Debug("notices will go to the host's log", "reason", err)
		w.Run.Watcher = ""
	}
	err := intercept.Trace(root, intercept.Config{
		Root:      &program{w: w, process: process{belowFrontEnd: true}},
		Variables: hosts.MarkNames,
		HoldAll:   w.mode.isolating, HandOver: w.handOver, RootEnded: w.rootEnded,
	}, func(r intercept.Refusal) {
		attached(r)
		w.refusedTasks = limits.RefusedTasks() // while the kernel loads the host
	})
	if err != nil {
		w.warn(fmt.Errorf("later plugins can't be wrapped: %w", err))
	}
	if w.rootHandedOver {
		// The inner run's watcher says when the root ends, unless it is of the first release.
		go func() { awaitReaping(root); w.end(-1) }()
		<-w.ended
	}
	// An inner watcher may be waiting for its answer, and a wrapper that is killed now
	// may leave a directory.
	w.notices.AwaitLaunches(reportTimeout)
	w.sweep()
	return nil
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
	await.Exit(pid)
	for deadline := time.Now().Add(2 * reportTimeout); unix.Kill(pid, 0) == nil && time.Now().Before(deadline); {
		time.Sleep(10 * time.Millisecond)
	}
}

func (w *watcher) handOver(isRoot bool) []string {
	w.log.Debug("handing over to another shim run")
	w.ledger.HandedOver()
	w.rootHandedOver = w.rootHandedOver || isRoot && w.Run.Watcher != ""
	c := w.Config
	c.Run.HandsOverRoot = isRoot
	return c.Handover()
}

// take deals with a notice.
func (w *watcher) take(n notice.Notice) {
	if n.OutOfMemory != "" {
		w.explainMemory(n)
	} else if n.Once {
		w.showOnce(n.Text)
	} else if n.Text != "" {
		show(n.Text)
	}
	if n.Hold != "" {
		w.holdings.add(n.Hold, n.File)
	}
	w.ledger.Add(n)
	if n.Inner != nil && n.Inner.RootStatus != nil {
		w.end(*n.Inner.RootStatus)
	}
}

// How long the end of a run waits, at most, for plugins that are still running. Those
// whose host was killed take up to three seconds to end, and a report waits for them.
const (
	endTimeout    = 250 * time.Millisecond
	reportTimeout = 4 * time.Second
)

// rootEnded holds up the host's exit, so that TMPDIR is clean and the report is
// complete when its caller goes on.
func (w *watcher) rootEnded(status int) {
	if w.rootHandedOver {
		return
	}
	if w.Counts() || w.Supervises() || w.Audits() {
		w.notices.AwaitLaunches(reportTimeout)
	} else {
		w.notices.AwaitLaunches(endTimeout)
	}
	w.end(status)
}

func (w *watcher) end(status int) {
	w.ending.Do(func() {
		defer close(w.ended)
		w.notices.Closed.Store(true)
		summary, silent := w.ledger.Close()
		denials, audited := w.ledger.Denials()
		w.conclude(summary, denials, silent, status)
		if w.Audit != "" {
			w.writeDraft(audited)
		}
		listed := w.passOn(denials)
		if !listed && w.Log != hclog.Off {
			show(denial.Text(denials))
		}
		// We may stay for a daemon. Whoever reads the host's stderr must not wait.
		_ = unix.Dup3(0, 2, 0)
		await.Within(hostTimeout, await.Background(w.sweep))
		if w.Outer.HandsOverRoot {
			summary.RootStatus = &status
		}
		if w.Outer.Watcher != "" {
			_ = notice.Send(w.Outer.Watcher, notice.Notice{Inner: &summary})
		}
	})
}

// passOn gives denials to the enclosing run, if that wants them, and reports whether it will list them.
func (w *watcher) passOn(denials []denial.Denial) (listed bool) {
	if !w.Outer.Watching && !w.Outer.Counting {
		return false
	}
	for some := range slices.Chunk(denials, notice.MaxDenials) {
		if err := notice.Send(w.Outer.Watcher, notice.Notice{Denials: some}); err != nil {
			return false
		}
	}
	return w.Outer.Watching
}

func (w *watcher) warn(err error) {
	if w.Warns() {
		w.showOnce(finding.Warning(err))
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
	await.Within(hostTimeout, await.Background(func() { fmt.Fprint(os.Stderr, text) }))
}
