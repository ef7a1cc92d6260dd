package watch

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/plugin-shim/plugin-shim/internal/command/notice"
	"github.com/plugin-shim/plugin-shim/internal/explain/diagnose"
	"github.com/plugin-shim/plugin-shim/internal/explain/report"
	"github.com/plugin-shim/plugin-shim/internal/launch/hosts"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/denial"
	"github.com/plugin-shim/plugin-shim/internal/sys/finding"
	"github.com/plugin-shim/plugin-shim/internal/sys/limits"
	"github.com/plugin-shim/plugin-shim/internal/sys/shellwords"
)

// conclude says what there is to say about the whole run. What an enclosing run
// asked for is left to that one.
func (w *watcher) conclude(s notice.Summary, denials []denial.Denial, silentWrappers, status int) {
	var names []string
	for _, p := range s.Plugins {
		names = append(names, p.Name)
	}
	for _, pattern := range w.Offline[w.Outer.Patterns:] {
		if len(names) > 0 && !s.Incomplete && silentWrappers == 0 && !slices.Contains(s.Matched, string(pattern)) {
			w.warn(&finding.Finding{Cause: fmt.Sprintf("--offline %q matched no plugin", pattern), Remedy: "these were started: " + strings.Join(names, ", ")})
		}
	}
	if w.Report {
		show(report.Table(s.Plugins))
	}
	if w.reportFile != nil {
		if err := w.writeReport(s, denials); err != nil {
			w.warn(fmt.Errorf("the report was not written: %w", err))
		}
	}
	if status < 0 || !hosts.Failed(w.args, status) {
		return
	}
	if limit := limits.TaskLimit(); silentWrappers > 0 && limit.Tight() {
		w.warn(limits.MaybeOutOfTasks("a plugin's wrapper ended without a word", limit))
	} else if limit.Cgroup > 0 && limits.RefusedTasks() > w.refusedTasks {
		limit.Shim = 0 // most of it has ended by now
		w.warn(limits.MaybeOutOfTasks("the host failed", limit))
	}
	if own := w.Policies[w.Outer.Policies:]; len(own) > 0 && len(s.Confined) > 0 && w.Warns() {
		show(finding.Render(fmt.Errorf("the policy confined %s; if one was denied something, see its rule with: shim doctor --policy %s",
			strings.Join(s.Confined, ", "), shellwords.Quote([]string{own[len(own)-1].File}))))
	}
}

func (w *watcher) writeReport(s notice.Summary, denials []denial.Denial) (err error) {
	held, _ := w.reportFile.Stat()
	if named, _ := os.Lstat(w.ReportFile); !os.SameFile(held, named) {
		if w.Confines() {
			return errors.New(w.ReportFile + " was replaced or removed during the run, perhaps by a plugin")
		}
		w.reportFile, err = report.Create(w.ReportFile)
		if err != nil {
			return err
		}
	}
	return report.Write(w.reportFile, s.Plugins, denials)
}

// explainMemory says once for each plugin that it ran out of memory, and how many copies shared that.
func (w *watcher) explainMemory(n notice.Notice) {
	name, copies := w.ledger.Copies(n.Launch)
	if _, again := w.shown.LoadOrStore("out of memory: "+name, true); !again {
		show(finding.Render(diagnose.OutOfMemory(n.OutOfMemory, name, copies)))
	}
}
