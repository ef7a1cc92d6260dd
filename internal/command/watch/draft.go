package watch

import (
	"fmt"
	"slices"
	"strings"

	"github.com/plugin-shim/plugin-shim/internal/sandbox/denial"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/draft"
	"github.com/plugin-shim/plugin-shim/internal/sys/finding"
)

// writeDraft ends an audit.
func (w *watcher) writeDraft(uses []denial.Denial) {
	draft, err := draft.Write(w.Audit, uses)
	if err != nil {
		show(finding.Render(&finding.Finding{
			Cause:  fmt.Sprintf("the audit was not written to %s: %v", w.Audit, err),
			Remedy: "the draft follows, so that you can save it yourself",
		}) + printableLines("", strings.Split(strings.TrimSpace(draft.Text), "\n")))
		w.draftFailed.Store(true)
		return
	}
	if w.Warns() {
		show(describeDraft(w.Audit, draft, w.args))
	}
	for _, open := range draft.Open {
		w.warn(open)
	}
}

// describeDraft says what an audit has added to a file. args is the host's command line.
func describeDraft(file string, draft draft.Draft, args []string) string {
	title := "the audit added to " + file + ":"
	switch {
	case len(draft.Plugins) == 0:
		return printableLines("shim: ", []string{"the audit added nothing to " + file + ", as no plugin started"})
	case !draft.Grown && len(draft.News) > 0:
		title = "the audit added nothing to " + file + ", but it does not allow all that was used:"
	case !draft.Grown:
		title = "the audit found nothing new: " + file + " allows all that was used by " + strings.Join(draft.Plugins, ", ")
	}
	text := printableLines("shim: ", []string{title}) + printableLines("shim:   ", draft.News)
	words := strings.Fields(strings.Join(args, " "))
	if slices.Contains(words, "plan") && !slices.Contains(words, "apply") {
		text += "shim: hint: an apply will need more than a plan, so audit an apply and a destroy too, " +
			"in a test environment\n"
	}
	return text
}

func printableLines(prefix string, lines []string) string {
	var text strings.Builder
	for _, line := range lines {
		text.WriteString(prefix + finding.Printable(line) + "\n")
	}
	return text.String()
}
