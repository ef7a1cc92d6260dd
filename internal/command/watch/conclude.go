package watch

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/explain"
	"github.com/plugin-shim/plugin-shim/internal/launch/hosts"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/denial"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/supervisor"
	"github.com/plugin-shim/plugin-shim/internal/sys/environ"
	"github.com/plugin-shim/plugin-shim/internal/sys/finding"
	"github.com/plugin-shim/plugin-shim/internal/sys/proc"
	"github.com/plugin-shim/plugin-shim/internal/sys/wire"
)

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
		w.closed.Store(true)
		summary, silent := w.ledger.Close()
		w.listsMu.Lock()
		denials, audited := slices.Clone(w.denials.Items), slices.Clone(w.audited.Items)
		w.listsMu.Unlock()
		w.report(summary, denials, silent)
		if status > 0 && hosts.Failed(w.args, status) {
			w.explainFailure(summary, silent)
		}
		if w.Audit != "" {
			w.writeDraft(audited)
		}
		listed := w.passOn(denials)
		if !listed && w.Log != hclog.Off {
			show(denial.Text(denials))
		}
		w.dismissStandby()
		// We may stay for a daemon. Whoever reads the host's stderr must not wait.
		_ = unix.Dup3(0, 2, 0)
		proc.Within(hostTimeout, proc.Background(w.sweep))
		if w.Outer.HandsOverRoot {
			summary.RootStatus = &status
		}
		if err := wire.Send(w.Outer.Watcher, Notice{Inner: &summary}); err != nil && w.endsOuterAudit() {
			w.draftFailed.Store(true)
		}
	})
}

// passOn gives denials to the enclosing run, if that wants them, and reports whether it will list them.
func (w *watcher) passOn(denials []denial.Denial) (listed bool) {
	if !w.Outer.ListsDenials && !w.Outer.Counting {
		return false
	}
	for some := range slices.Chunk(denials, supervisor.MaxDenials) {
		if err := wire.Send(w.Outer.Watcher, Notice{InnerDenials: some}); err != nil {
			return false
		}
	}
	return w.Outer.ListsDenials
}

// report says what there is to say about the whole run. What an enclosing run
// asked for is left to that one.
func (w *watcher) report(s explain.Summary, denials []denial.Denial, silentWrappers int) {
	var names []string
	for _, p := range s.Plugins {
		names = append(names, p.Name)
	}
	for _, pattern := range w.Offline[w.Outer.Patterns:] {
		if len(names) > 0 && !s.Incomplete && silentWrappers == 0 && !slices.Contains(s.Matched, pattern) {
			w.warn(&finding.Finding{
				Cause:  fmt.Sprintf("--offline %q matched no plugin", pattern),
				Remedy: "these were started: " + strings.Join(names, ", "),
			})
		}
	}
	if w.Report {
		show(explain.ReportTable(s.Plugins))
	}
	if w.reportFile != nil {
		if err := w.writeReport(s, denials); err != nil {
			w.warn(fmt.Errorf("the report was not written: %w", err))
		}
	}
}

// explainFailure says what may be the reason why the host has failed.
func (w *watcher) explainFailure(s explain.Summary, silentWrappers int) {
	if limit := proc.TaskLimit(); silentWrappers > 0 && limit.Tight() {
		w.warn(proc.MaybeOutOfTasks("a plugin's wrapper ended without a word", limit))
	} else if limit.Cgroup > 0 && proc.RefusedTasks() > w.refusedTasks {
		limit.Shim = 0 // most of it has ended by now
		w.warn(proc.MaybeOutOfTasks("the host failed", limit))
	}
	if own := w.Policies[w.Outer.Policies:]; len(own) > 0 && len(s.Confined) > 0 && w.Warns() {
		show(finding.Render(fmt.Errorf("the policy confined %s; "+
			"if one was denied something, see its rule with: shim doctor --policy %s",
			strings.Join(s.Confined, ", "), environ.QuoteWords([]string{own[len(own)-1].File}))))
	}
	w.listsMu.Lock()
	defer w.listsMu.Unlock()
	show(strings.Join(w.hiddenWarnings, ""))
}

func (w *watcher) writeReport(s explain.Summary, denials []denial.Denial) (err error) {
	held, _ := w.reportFile.Stat()
	if named, _ := os.Lstat(w.ReportFile); !os.SameFile(held, named) {
		if w.Confines() {
			return errors.New(w.ReportFile + " was replaced or removed during the run, perhaps by a plugin")
		}
		w.reportFile, err = explain.CreateReport(w.ReportFile)
		if err != nil {
			return err
		}
	}
	var rows []explain.DenialRow
	for _, d := range denial.OneByOne(denials) {
		rows = append(rows, explain.DenialRow{
			Plugin: d.Plugin, IsCut: d.Kind == denial.Cut, Kind: string(d.Kind), What: d.What, Count: d.Count, Unit: d.Unit,
		})
	}
	return explain.WriteReport(w.reportFile, s.Plugins, rows)
}

// explainMemory says once for each plugin that it ran out of memory, and how many copies shared that.
func (w *watcher) explainMemory(n Notice) {
	name, copies := w.ledger.Copies(n.Launch)
	if _, again := w.shown.LoadOrStore("out of memory: "+name, true); !again {
		show(finding.Render(explain.OutOfMemory(n.OutOfMemory, name, copies)))
	}
}
