package explain

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/plugin-shim/plugin-shim/internal/launch"
)

// This file adds up what each plugin of a run has cost, and lays that out as a table or as JSON.

// Ledger keeps the accounts of a run's launches, and adds those of inner runs.
// Its methods may be called from any goroutine.
type Ledger struct {
	mu     sync.Mutex
	last   int
	open   map[int]*account
	totals map[string]Figures

	spans []Span // the launches that are not in the totals' peaks yet

	matched, confined []string
	unheard           int // inner runs that took over, less those that have reported
	incomplete        bool
}

// account is that of a launch that has not ended.
type account struct {
	name    string
	began   time.Time
	counted bool
	started bool // its wrapper has spoken
	launch.Usage
}

// NewLedger returns an empty Ledger.
func NewLedger() *Ledger {
	return &Ledger{open: map[int]*account{}, totals: map[string]Figures{}}
}

// Begin returns the number of a new launch. One that is not counted is left out
// of the report.
func (l *Ledger) Begin(name string, counted bool) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.last++
	l.open[l.last] = &account{name: name, began: time.Now(), counted: counted}
	return l.last
}

// HandedOver notes that an inner run has taken over, and owes a summary.
func (l *Ledger) HandedOver() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.unheard++
}

// AddRun adds the summary of an inner run.
func (l *Ledger) AddRun(inner Summary) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.spans = append(l.spans, inner.Spans...)
	l.unheard, l.incomplete = max(l.unheard-1, 0), l.incomplete || inner.Incomplete
	for _, p := range inner.Plugins {
		l.addToTotals(p)
	}
	l.matched, l.confined = union(l.matched, inner.Matched...), union(l.confined, inner.Confined...)
}

// Add takes what has become known of a launch. start and usage may be nil.
func (l *Ledger) Add(number int, start *Launched, usage *launch.Usage) {
	l.mu.Lock()
	defer l.mu.Unlock()
	open := l.open[number]
	if open == nil {
		return
	}
	if start != nil {
		open.started, l.matched = true, union(l.matched, start.Matched...)
		if start.Confined {
			l.confined = union(l.confined, open.name)
		}
	}
	if u := usage; u != nil {
		open.Usage = launch.Usage{
			Start: max(open.Start, u.Start), CPU: max(open.CPU, u.CPU),
			PeakMemory:   max(open.PeakMemory, u.PeakMemory),
			RelayedBytes: max(open.RelayedBytes, u.RelayedBytes),
			Ended:        max(open.Ended, u.Ended), Failed: open.Failed || u.Failed,
		}
	}
}

// End closes a launch's account.
func (l *Ledger) End(number int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.end(number)
}

func (l *Ledger) end(number int) {
	ended := l.open[number]
	delete(l.open, number)
	if ended == nil || !ended.counted {
		return
	}
	one := Figures{
		Name: ended.name, Launches: 1,
		StartSeconds: cmp.Or(ended.Start, time.Since(ended.began)).Seconds(),
		CPUSeconds:   ended.CPU.Seconds(), PeakMemoryBytes: ended.PeakMemory,
		RelayedBytes: ended.RelayedBytes,
	}
	if ended.Failed || ended.Start == 0 {
		one.Failures = 1
	}
	l.addToTotals(one)
	l.spans = append(l.spans, Span{
		Name: ended.name, From: ended.began.Add(ended.Start).UnixNano(),
		To: cmp.Or(ended.Ended, time.Now().UnixNano()), PeakMemory: ended.PeakMemory,
	})
	if len(l.spans) >= maxSpans {
		l.findPeaks()
		l.spans = slices.Delete(l.spans, 0, len(l.spans)-maxSpans/2)
	}
}

// maxSpans bounds the memory of a long run. Launches that end further apart are not seen to overlap.
const maxSpans = 2000

// findPeaks looks at the start of each launch, which is where a peak begins.
func (l *Ledger) findPeaks() {
	for _, at := range l.spans {
		peak := Figures{Name: at.Name}
		for _, other := range l.spans {
			if other.From <= at.From && (at.From < other.To || other == at) && other.Name == at.Name {
				peak.PeakProcesses++
				peak.PeakTotalMemoryBytes += other.PeakMemory
			}
		}
		l.addToTotals(peak)
	}
}

// Copies returns the name of a launch's plugin, and how many launches of that are open.
func (l *Ledger) Copies(number int) (name string, count int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if asked := l.open[number]; asked != nil {
		name = asked.name
	}
	for _, other := range l.open {
		if other.name == name {
			count++
		}
	}
	return name, count
}

func (l *Ledger) addToTotals(b Figures) {
	a := l.totals[b.Name]
	l.totals[b.Name] = Figures{
		Name: b.Name, Launches: a.Launches + b.Launches, Failures: a.Failures + b.Failures,
		StartSeconds: a.StartSeconds + b.StartSeconds, CPUSeconds: a.CPUSeconds + b.CPUSeconds,
		PeakMemoryBytes:      max(a.PeakMemoryBytes, b.PeakMemoryBytes),
		RelayedBytes:         a.RelayedBytes + b.RelayedBytes,
		PeakProcesses:        max(a.PeakProcesses, b.PeakProcesses),
		PeakTotalMemoryBytes: max(a.PeakTotalMemoryBytes, b.PeakTotalMemoryBytes),
	}
}

// Close ends the launches that are still open, and returns the run's summary, with
// the most expensive plugin first. It also returns how many wrappers never spoke.
func (l *Ledger) Close() (s Summary, silent int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for number, open := range l.open {
		if !open.started {
			silent++
		}
		l.end(number)
	}
	l.findPeaks()
	s = Summary{
		Spans: slices.Clone(l.spans), Matched: l.matched, Confined: l.confined,
		Incomplete: l.incomplete || l.unheard > 0,
	}
	s.Plugins = slices.SortedFunc(maps.Values(l.totals), func(a, b Figures) int {
		return cmp.Or(cmp.Compare(b.CPUSeconds, a.CPUSeconds), cmp.Compare(a.Name, b.Name))
	})
	return s, silent
}

// union returns a sorted list without repeats.
func union(list []string, more ...string) []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(list, more))))
}
