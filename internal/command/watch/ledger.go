package watch

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/plugin-shim/plugin-shim/internal/notice"
)

// ledger keeps the accounts of a run's launches, and adds those of inner runs.
type ledger struct {
	mu      sync.Mutex
	last    int
	open    map[int]*launch
	changed chan struct{} // has a value when a launch has ended

	totals            map[string]notice.Plugin
	matched, confined map[string]bool
	unheard           int // inner runs that took over, less those that have reported
	incomplete        bool
}

// launch is one that has not ended.
type launch struct {
	name    string
	began   time.Time
	counted bool
	started bool // its wrapper has spoken
	notice.Usage
}

func newLedger() *ledger {
	return &ledger{
		open: map[int]*launch{}, changed: make(chan struct{}, 1),
		totals: map[string]notice.Plugin{}, matched: map[string]bool{}, confined: map[string]bool{},
	}
}

// launch returns the number of a new launch. One that is not counted is left out
// of the report.
func (l *ledger) launch(name string, counted bool) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.last++
	l.open[l.last] = &launch{name: name, began: time.Now(), counted: counted}
	return l.last
}

func (l *ledger) handedOver() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.unheard++
}

func (l *ledger) add(n notice.Notice) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if inner := n.Inner; inner != nil {
		l.unheard, l.incomplete = max(l.unheard-1, 0), l.incomplete || inner.Incomplete
		for _, p := range inner.Plugins {
			l.totals[p.Name] = sum(l.totals[p.Name], p)
		}
		mark(l.matched, inner.Matched...)
		mark(l.confined, inner.Confined...)
	}
	open := l.open[n.Launch]
	if open == nil {
		return
	}
	if n.Start != nil {
		open.started = true
		if mark(l.matched, n.Start.Matched...); n.Start.Confined {
			mark(l.confined, open.name)
		}
	}
	if u := n.Usage; u != nil {
		open.Usage = notice.Usage{
			Start: max(open.Start, u.Start), CPU: max(open.CPU, u.CPU), PeakMemory: max(open.PeakMemory, u.PeakMemory),
			RelayedBytes: max(open.RelayedBytes, u.RelayedBytes),
			// Hosts kill a plugin that they are done with, and one that never answered.
			Failed: open.Failed || u.Failed || u.Killed && open.Start == 0,
		}
		if u.Ended {
			open.addTo(l.totals)
			delete(l.open, n.Launch)
			select {
			case l.changed <- struct{}{}:
			default:
			}
		}
	}
}

func (la *launch) addTo(totals map[string]notice.Plugin) {
	one := notice.Plugin{
		Name: la.name, Launches: 1, StartSeconds: la.Start.Seconds(), CPUSeconds: la.CPU.Seconds(),
		PeakMemoryBytes: la.PeakMemory, RelayedBytes: la.RelayedBytes,
	}
	if la.Failed {
		one.Failures, one.StartSeconds = 1, cmp.Or(la.Start, time.Since(la.began)).Seconds()
	}
	if la.counted {
		totals[la.name] = sum(totals[la.name], one)
	}
}

func sum(a, b notice.Plugin) notice.Plugin {
	return notice.Plugin{
		Name: b.Name, Launches: a.Launches + b.Launches, Failures: a.Failures + b.Failures,
		StartSeconds: a.StartSeconds + b.StartSeconds, CPUSeconds: a.CPUSeconds + b.CPUSeconds,
		PeakMemoryBytes: max(a.PeakMemoryBytes, b.PeakMemoryBytes), RelayedBytes: a.RelayedBytes + b.RelayedBytes,
	}
}

func mark(set map[string]bool, items ...string) {
	for _, item := range items {
		set[item] = true
	}
}

// await returns when every launch has ended, or after limit.
func (l *ledger) await(limit time.Duration) {
	for timeout := time.After(limit); ; {
		l.mu.Lock()
		open := len(l.open)
		l.mu.Unlock()
		if open == 0 {
			return
		}
		select {
		case <-l.changed:
		case <-timeout:
			return
		}
	}
}

// summary has the most expensive plugin first. It also returns how many wrappers
// never spoke.
func (l *ledger) summary() (s notice.Summary, silent int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	totals := maps.Clone(l.totals)
	for _, open := range l.open {
		unfinished := *open
		unfinished.Failed = open.Failed || open.Start == 0
		if unfinished.addTo(totals); !open.started {
			silent++
		}
	}
	s.Plugins = slices.SortedFunc(maps.Values(totals), func(a, b notice.Plugin) int {
		return cmp.Or(cmp.Compare(b.CPUSeconds, a.CPUSeconds), cmp.Compare(a.Name, b.Name))
	})
	s.Matched, s.Confined = slices.Sorted(maps.Keys(l.matched)), slices.Sorted(maps.Keys(l.confined))
	s.Incomplete = l.incomplete || l.unheard > 0
	return s, silent
}
