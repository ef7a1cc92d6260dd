// Package supervisor is the process that stays with a confined or audited plugin. It traces the plugin's use of files
// (trace.go), answers its network calls (network.go), keeps its denials (log.go), and stops it at one (stop.go).
// The wrapper calls Start, the helper calls Attach, and the process itself runs Main.
//
// The supervisor stays outside the plugin's limits, and ends with the last process that it traces. If it dies, the
// kernel kills those.
package supervisor

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/sandbox/denial"
	"github.com/plugin-shim/plugin-shim/internal/sys/executable"
	"github.com/plugin-shim/plugin-shim/internal/sys/finding"
	"github.com/plugin-shim/plugin-shim/internal/sys/proc"
	"github.com/plugin-shim/plugin-shim/internal/sys/sock"
	"github.com/plugin-shim/plugin-shim/internal/sys/wire"
)

// Command is the subcommand of shim that is the supervisor.
const Command = "internal-supervisor"

// The supervisor's descriptors. On the first it reads its Setup and writes events; the wrapper shuts that one down for
// writing once the plugin serves. The second leads to the helper: see Attachment. The third is an eventfd, which
// the supervisor raises at a stop. Unlike an event on the first, that can't be overtaken by the plugin's reply.
const (
	eventsFD  = 3
	helperFD  = 4
	stoppedFD = 5
)

// MaxDenials is how many fit in one message to the watcher, even with the longest paths.
const MaxDenials = 20

// Setup is what a supervisor is told at its start.
type Setup struct {
	Plugin *denial.Supervised
	Host   Host     // the one that a denial stops
	Pipes  []uint64 // the inodes of the plugin's stdout and stderr
}

// News is what a supervisor has to say. It goes to the watcher, or to the wrapper if no watcher takes it.
type News struct {
	Denials []denial.Denial  `json:",omitempty"` // each with how often it happened since it was last sent
	Audited []denial.Denial  `json:",omitempty"` // by the paths of their plugins
	Stop    *finding.Finding `json:",omitempty"` // what these denials have led to
	Warning *finding.Finding `json:",omitempty"`
	Running int              `json:",omitempty"` // 1 as an audited plugin starts, and -1 once it has ended
}

// event is a line that the supervisor sends to the wrapper.
type event struct {
	News   *News
	Killed *finding.Finding // the supervisor is killing the plugin for this
	Ended  bool             // the plugin has ended, and all its denials are sent
}

// Supervisor is a running one. Its methods may be called from any goroutine.
type Supervisor struct {
	Attachment Attachment

	events  *os.File
	stopped int           // it stays open, since replies may outlast the supervisor
	settled chan struct{} // closed once the plugin has ended and its denials have arrived
	gone    chan struct{}
	failure atomic.Pointer[finding.Finding]
}

// Start starts the supervisor of one plugin. tell is called from another goroutine. The caller passes the Attachment
// to a helper, and then closes its FD.
func Start(shim string, setup Setup, tell func(News)) (*Supervisor, error) {
	events, theirEvents, eventsErr := sock.Pair(unix.SOCK_NONBLOCK)
	helper, theirHelper, helperErr := sock.Pair(0)
	null, nullErr := unix.Open(os.DevNull, unix.O_RDWR|unix.O_CLOEXEC, 0)
	stopped, stoppedErr := unix.Eventfd(0, unix.EFD_CLOEXEC)
	defer sock.Close(theirEvents, theirHelper, null)
	gate, processors := gateMode(setup.Plugin), "2" // for the tracer and the gate
	if gate == nil || gate.FilesOnly {
		processors = "1" // with an idle second one, Go's scheduler would take more time than the tracer does
	}
	pid, err := 0, cmp.Or(eventsErr, helperErr, nullErr, stoppedErr)
	if err == nil {
		// In a session of its own it gets no Ctrl-C or Ctrl-Z.
		pid, err = syscall.ForkExec(shim, []string{"shim", Command}, &syscall.ProcAttr{
			Env: []string{"GOMAXPROCS=" + processors, "HOME=" + os.Getenv("HOME")}, Sys: &syscall.SysProcAttr{Setsid: true},
			Files: []uintptr{
				uintptr(null), uintptr(null), uintptr(null), uintptr(theirEvents), uintptr(theirHelper), uintptr(stopped),
			},
		})
	}
	if err != nil {
		sock.Close(events, helper, stopped)
		return nil, executable.NotExecuted(shim, "", false, err)
	}
	s := &Supervisor{
		Attachment: Attachment{FD: helper, Pid: pid, Files: setup.Plugin.SeesFiles(), Gate: gate},
		events:     os.NewFile(uintptr(events), "supervisor"), settled: make(chan struct{}), gone: make(chan struct{}),
		stopped: stopped,
	}
	go s.follow(setup, tell)
	return s, nil
}

func (s *Supervisor) follow(setup Setup, tell func(News)) {
	settle := sync.OnceFunc(func() { close(s.settled) })
	_ = wire.Write(s.events, setup)
	for lines := bufio.NewReader(s.events); ; {
		e, err := wire.Read[event](lines)
		if err != nil {
			break
		}
		if e.News != nil {
			tell(*e.News)
		}
		if e.Killed != nil {
			e.Killed.Kind = finding.ErrDenied
			s.failure.Store(e.Killed)
		}
		if e.Ended {
			settle()
		}
	}
	_ = s.events.Close()
	var status syscall.WaitStatus
	for err := error(unix.EINTR); errors.Is(err, unix.EINTR); {
		_, err = syscall.Wait4(s.Attachment.Pid, &status, 0, nil)
	}
	if status != 0 && !proc.Closed(s.settled) {
		const cause = "%s was ended, as the shim process that watches it died with status %d"
		s.failure.CompareAndSwap(nil, &finding.Finding{
			Cause: fmt.Sprintf(cause, setup.Plugin.Name, finding.ExitStatus(status)),
		})
	}
	settle()
	close(s.gone)
}

// Serving tells the supervisor that the host is about to use the plugin, whose death could then lose work.
func (s *Supervisor) Serving() {
	if conn, err := s.events.SyscallConn(); err == nil {
		_ = conn.Control(func(fd uintptr) { _ = unix.Shutdown(int(fd), unix.SHUT_WR) })
	}
}

// HasStopped reports whether a denial has stopped a plugin whose Host has RepliesFiltered. It is true before the
// plugin can notice the denial.
func (s *Supervisor) HasStopped() bool {
	raised, err := hasEvent(s.stopped, unix.POLLIN)
	return raised || err != nil
}

// Wait is called when the plugin has ended. It returns the cause, if that lies with the supervisor.
func (s *Supervisor) Wait() error {
	proc.Within(time.Second, s.settled)
	proc.Within(50*time.Millisecond, s.gone) // so as to leave no zombie. It stays longer if the plugin has left a daemon
	if failure := s.failure.Load(); failure != nil {
		return failure
	}
	return nil
}
