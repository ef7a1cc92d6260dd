package lifecycle

import (
	"sync"
	"time"

	"github.com/plugin-shim/plugin-shim/internal/child"
	"github.com/plugin-shim/plugin-shim/internal/inspect"
	"github.com/plugin-shim/plugin-shim/internal/notice"
	"github.com/plugin-shim/plugin-shim/internal/policy"
	"github.com/plugin-shim/plugin-shim/internal/shortdir"
	"github.com/plugin-shim/plugin-shim/relay"
)

// Watcher is the watcher that redirected a launch. The zero value stands for none.
type Watcher struct {
	Address  string
	Launch   int
	Counting bool // it makes a report
}

// account tells the watcher how a launch goes. For a report it does so as each
// figure becomes known, since a host may kill the wrapper at any time.
type account struct {
	Watcher
	began time.Time

	mu    sync.Mutex
	usage notice.Usage
}

func newAccount(w Watcher) *account { return &account{Watcher: w, began: time.Now()} }

func (a *account) post(n notice.Notice) {
	if n.Launch = a.Launch; a.Address != "" {
		_ = notice.Post(a.Address, n) // a plugin does not depend on its watcher
	}
}

func startOf(d policy.Decision) *notice.Start {
	start := &notice.Start{Confined: len(d.Confine) > 0}
	for _, pattern := range d.Matched {
		start.Matched = append(start.Matched, string(pattern))
	}
	return start
}

func (a *account) notStarted(d policy.Decision) {
	start := startOf(d)
	start.Confined = false
	a.post(notice.Notice{Start: start, Usage: &notice.Usage{Failed: true, Ended: true}})
}

// started has the watcher hold the relay's name and the private directory, for
// the rest of the run.
func (a *account) started(p *Plugin) {
	n := notice.Notice{Start: startOf(p.Decision)}
	if n.Start.Listener = p.abstract.socket != nil; n.Start.Listener {
		n.Files = []int{p.abstract.fd}
	}
	a.postWith(n, p.tmp.private)
}

func (a *account) hold(dir *shortdir.Private) { a.postWith(notice.Notice{Start: &notice.Start{}}, dir) }

func (a *account) postWith(n notice.Notice, dir *shortdir.Private) {
	if dir != nil && a.Address != "" {
		n.Start.Base, _ = inspect.RealPath(dir.Base.Path) // an alias in /proc ends with its process
		n.Start.Dir, n.Files = dir.Name, append(n.Files, dir.Lock())
	}
	a.post(n)
}

func (a *account) update(change func(*notice.Usage)) {
	a.mu.Lock()
	defer a.mu.Unlock()
	before := a.usage
	if change(&a.usage); a.usage != before && (a.Counting || a.usage.Ended) {
		a.post(notice.Notice{Usage: &a.usage})
	}
}

func (a *account) served() { a.update(func(u *notice.Usage) { u.Start = time.Since(a.began) }) }
func (a *account) fail()   { a.update(func(u *notice.Usage) { u.Failed = true }) }

func (a *account) relayed(s relay.Stats) {
	a.update(func(u *notice.Usage) { u.RelayedBytes = s.Spliced + s.Copied })
}

func (a *account) end(used child.Usage, failed bool) {
	a.update(func(u *notice.Usage) {
		u.CPU, u.PeakMemory, u.Failed, u.Ended = used.CPU, used.PeakMemory, u.Failed || failed, true
	})
}
