// Package supervisor is the process that serves a launch with denials, connect or an audit.
// Package launcher calls Start, the helper calls Attach, and the process itself runs Main.
//
// The supervisor is the plugin's tracer, gate and proxy. It stays outside the
// plugin's limits, and ends with the last process that it traces. If it dies, the
// kernel kills those.
package supervisor

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/sandbox/denial"
	"github.com/plugin-shim/plugin-shim/internal/sys/await"
	"github.com/plugin-shim/plugin-shim/internal/sys/executable"
	"github.com/plugin-shim/plugin-shim/internal/sys/finding"
	"github.com/plugin-shim/plugin-shim/internal/sys/sock"
	"github.com/plugin-shim/plugin-shim/internal/sys/wire"
)

// Command is the subcommand of shim that is the supervisor. A Go host may use a
// shim of another release, so a changed protocol needs a new one.
const Command = "internal-supervisor-1"

// The supervisor's sockets. On the first it reads a denial.Plugin, and writes Events.
// The second leads to the helper: see Attachment.
const (
	eventsFD = 3
	helperFD = 4
)

// Event is a line that the supervisor sends to the process that launched the plugin.
type Event struct {
	Denials []denial.Denial
	Listed  bool             // a watcher has taken them
	Stop    *denial.Denial   // the plugin is ended for this
	Warning *finding.Finding // the plugin goes on unwatched
	Ended   bool             // the plugin has ended, and all its denials are sent
}

// Supervisor is a running one. Its methods may be called from any goroutine.
type Supervisor struct {
	Attachment Attachment

	name    string
	settled chan struct{} // closed once the plugin has ended and its denials have arrived
	gone    chan struct{}

	mu      sync.Mutex
	denials denial.List
	failure error
}

// Start starts the supervisor of one plugin. heard is called from another goroutine with each
// event, which has only the denials that are new. The caller passes the Attachment to a helper,
// and then closes its FD.
func Start(shim string, w *denial.Plugin, leavesWatcher bool, heard func(Event)) (*Supervisor, error) {
	events, theirEvents, eventsErr := sock.Pair(unix.SOCK_NONBLOCK)
	helper, theirHelper, helperErr := sock.Pair(0)
	null, nullErr := unix.Open(os.DevNull, unix.O_RDWR|unix.O_CLOEXEC, 0)
	defer sock.Close(theirEvents, theirHelper, null)
	pid, err := 0, cmp.Or(eventsErr, helperErr, nullErr)
	if err == nil {
		defer widenTimerSlack()()
		// In a session of its own it gets no Ctrl-C or Ctrl-Z.
		pid, err = syscall.ForkExec(shim, []string{"shim", Command}, &syscall.ProcAttr{
			Env: []string{"GOMAXPROCS=2", "HOME=" + os.Getenv("HOME")}, Sys: &syscall.SysProcAttr{Setsid: true},
			Files: []uintptr{uintptr(null), uintptr(null), uintptr(null), uintptr(theirEvents), uintptr(theirHelper)},
		})
	}
	if err != nil {
		sock.Close(events, helper)
		return nil, executable.NoHelper(shim, "", false, err)
	}
	s := &Supervisor{name: w.Name, settled: make(chan struct{}), gone: make(chan struct{}), denials: denial.List{Limit: denial.MaxListed}}
	s.Attachment = Attachment{FD: helper, Pid: pid, Files: w.SeesFiles(), Gate: gateMode(w), LeavesWatcher: leavesWatcher}
	go s.follow(os.NewFile(uintptr(events), "supervisor"), w, heard)
	return s, nil
}

// widenTimerSlack sets this thread's timer slack, for the supervisor to inherit. Go's
// monitor thread would otherwise wake there every 20 µs.
func widenTimerSlack() (restore func()) {
	runtime.LockOSThread()
	own, _ := unix.PrctlRetInt(unix.PR_GET_TIMERSLACK, 0, 0, 0, 0)
	_ = unix.Prctl(unix.PR_SET_TIMERSLACK, uintptr(time.Millisecond), 0, 0, 0)
	return func() {
		_ = unix.Prctl(unix.PR_SET_TIMERSLACK, uintptr(own), 0, 0, 0)
		runtime.UnlockOSThread()
	}
}

func (s *Supervisor) follow(events *os.File, w *denial.Plugin, heard func(Event)) {
	settle := sync.OnceFunc(func() { close(s.settled) })
	_, _ = events.Write(append(wire.Encode(w), '\n'))
	lines := bufio.NewScanner(events)
	lines.Buffer(nil, 8<<20)
	for lines.Scan() {
		event, _ := wire.Decode[Event](lines.Bytes())
		s.mu.Lock()
		event.Denials = s.denials.Add(event.Denials...)
		if event.Stop != nil {
			s.failure = event.Stop.Stopped()
		}
		s.mu.Unlock()
		heard(event)
		if event.Ended {
			settle()
		}
	}
	_ = events.Close()
	var status syscall.WaitStatus
	for err := error(unix.EINTR); errors.Is(err, unix.EINTR); {
		_, err = syscall.Wait4(s.Attachment.Pid, &status, 0, nil)
	}
	s.mu.Lock()
	if status != 0 && !await.Closed(s.settled) {
		s.failure = cmp.Or(s.failure, fmt.Errorf("%s was ended, as the shim process that watches it died with status %d", s.name, finding.ExitStatus(status)))
	}
	s.mu.Unlock()
	settle()
	close(s.gone)
}

// Wait is called when the plugin has ended. It returns the cause, if that lies with the
// supervisor. A nil Supervisor has none.
func (s *Supervisor) Wait() error {
	if s == nil {
		return nil
	}
	await.Within(time.Second, s.settled)
	await.Within(50*time.Millisecond, s.gone) // so that it leaves no zombie; it stays if the plugin has left a daemon
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.failure
}

// Denials returns the plugin's denials so far.
func (s *Supervisor) Denials() []denial.Denial {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.denials.Items)
}
