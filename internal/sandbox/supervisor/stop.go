package supervisor

import (
	"encoding/binary"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/launch/hosts"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/denial"
	"github.com/plugin-shim/plugin-shim/internal/sys/finding"
	"github.com/plugin-shim/plugin-shim/internal/sys/proc"
)

// This file is what a denial does under "stop". The plugin must not act on it unseen, and the host must not lose
// track of anything that the plugin has made. Killing a provider would lose every resource that it is creating, since
// the host learns of one only from the provider's reply. So in an apply the provider lives on, and the wrapper
// keeps its other replies from the host.

const (
	// An interrupted host tells its providers to cancel their work. That takes milliseconds, but nothing shows when it
	// is done. So a denied call is held for minHold, and then for as long as either is busy, up to maxHold.
	minHold, maxHold = time.Second, 10 * time.Second
	// planHold is how long a plan's denied call is held after the second interrupt. By then the host must have seen that
	// it is cancelled, which can take two requests to its backend. But a host that is still validating heeds no
	// interrupt, and waits for the call. It exits five seconds after the second one, and has to unlock the state before.
	planHold = 2 * time.Second
	// interruptGap keeps two interrupts from arriving as one.
	interruptGap = 200 * time.Millisecond
)

// stage is how far a plugin has come.
type stage int

const (
	notStarted stage = iota
	starting         // it has not printed its handshake
	serving
)

// method is a way of stopping. The first three kill the plugin at once.
type method int

const (
	// killNow is for a host that has no known way to wind down, or has exited.
	killNow method = iota
	// failAndKill is for a host that has nothing under way. It also makes sure of the status.
	failAndKill
	// interruptAndKill is for a plugin that has made nothing, while others may be at work.
	interruptAndKill
	// cancelPlan interrupts the host twice. After one interrupt or a dead provider, it may still save a plan: in a
	// check block, every error is only a warning.
	cancelPlan
	// interruptThenFail holds the call, interrupts the host as one Ctrl-C does, and then lets the call fail.
	interruptThenFail
)

func choose(work hosts.Work, plugin stage) method {
	switch {
	case work == hosts.UnknownWork:
		return killNow
	case plugin == notStarted, work == hosts.Reading, work == hosts.Planning && plugin == starting:
		return failAndKill
	case work == hosts.Planning:
		return cancelPlan
	case plugin == starting:
		return interruptAndKill
	}
	return interruptThenFail
}

// explain says what was denied, what that does to the run, and how to allow it.
func explain(d denial.Denial, how method, host Host) *finding.Finding {
	const interrupted = "; the run was interrupted as by one Ctrl-C"
	cause := fmt.Sprintf("%s was stopped, as its policy denied %s", d.Who(), d)
	switch {
	case how == killNow, how == failAndKill:
	case how == cancelPlan:
		cause += "; the plan was cancelled with two interrupts, and nothing was changed"
	case host.Work == hosts.Applying:
		cause += interrupted + ": what it has made is in the state, but resources in flight may be tainted"
	default:
		cause += interrupted
	}
	switch {
	case how != interruptThenFail || !host.Work.ChangesState():
	case host.RepliesFiltered:
		cause += `; a "Plugin error" below is a reply that shim withheld, so that the state keeps what it had`
	default:
		cause += "; shim can't read this host's calls, so check each update or deletion that was under way"
	}
	return &finding.Finding{Cause: cause, Remedy: d.Remedy()}
}

// stopper stops one plugin. Its zero host is one that shim does not know.
type stopper struct {
	host       Host
	pidfd      int // the host's
	pipes      []uint64
	hasStarted bool // the plugin
	kill       func(why *finding.Finding)

	signalled, cancelled sync.Once
}

// begin is called before the plugin can notice a denial. isLate says that the plugin's first process has ended, so
// that the denial may be that of a daemon which has outlived the host.
func (s *stopper) begin(isLate bool) method {
	if s.host.RepliesFiltered {
		_, _ = unix.Write(stoppedFD, binary.NativeEndian.AppendUint64(nil, 1)) // see Supervisor.HasStopped
	}
	hostExited, err := hasEvent(s.pidfd, unix.POLLIN)  // its pid may be another process's by now
	isServing, _ := hasEvent(eventsFD, unix.POLLRDHUP) // see Supervisor.Serving
	switch {
	case isLate && (hostExited || s.pidfd < 0 || err != nil):
		return killNow
	case !s.hasStarted:
		return choose(s.host.Work, notStarted)
	case !isServing:
		return choose(s.host.Work, starting)
	}
	return choose(s.host.Work, serving)
}

// carryOut returns a channel that is closed when the denied call of the thread tid may fail.
func (s *stopper) carryOut(how method, tid int, d denial.Denial, why *finding.Finding) (release <-chan struct{}) {
	if how <= interruptAndKill {
		s.signalHost(how)
		s.kill(why)
	}
	return proc.Background(func() {
		s.signalled.Do(func() { s.signalHost(how) })
		if how == cancelPlan {
			time.Sleep(planHold)
			s.kill(why)
		}
		s.cancelled.Do(s.awaitCancellation)
		s.endCaller(tid, d)
	})
}

// signalHost asks the watchers to make sure that the host fails, and each Terragrunt that runs it. It then interrupts
// the host as often as the method says.
func (s *stopper) signalHost(how method) {
	if how == killNow {
		return
	}
	for _, pid := range append(terragruntsAbove(s.host.Pid), s.host.Pid) {
		proc.AskToFail(pid)
	}
	if how == cancelPlan {
		_ = unix.Kill(s.host.Pid, unix.SIGINT)
		time.Sleep(interruptGap)
		_ = unix.Kill(s.host.Pid, unix.SIGINT)
	} else if how != failAndKill {
		proc.InterruptOnce(s.host.Pid)
	}
}

// awaitCancellation returns when the host has had time to cancel its providers' work.
func (s *stopper) awaitCancellation() {
	deadline := time.Now().Add(maxHold)
	time.Sleep(minHold)
	isRunnable := func(pid int) bool { return proc.HasThreadIn(pid, "RD") }
	for quiet := 0; quiet < 3 && time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		quiet++
		if proc.HasThreadIn(s.host.Pid, "RDtT") || slices.ContainsFunc(proc.Tracees(), isRunnable) {
			quiet = 0
		}
	}
}

// endCaller kills a program that the plugin has started and that made the denied call, with the scripts around it, as
// Ctrl-C would. Such a program holds no state, and would go on with a default.
// The plugin itself only sees its call fail.
func (s *stopper) endCaller(tid int, d denial.Denial) {
	if tid == 0 {
		return
	}
	if helper := s.helperOf(tid); helper != 0 {
		killTogether(func() []int { return append(proc.Descendants(helper), helper) })
	} else if d.Kind == denial.Variable { // there is no call that could fail
		_ = unix.Kill(tid, unix.SIGKILL)
	}
}

// helperOf returns the outermost of the programs that the plugin has started on the way to a thread. It returns 0 for
// a thread of the plugin itself.
func (s *stopper) helperOf(tid int) (outermost int) {
	traced := proc.Tracees()
	for pid := proc.StatusNumber(tid, "Tgid"); slices.Contains(traced, pid) && !proc.WritesTo(pid, s.pipes); {
		outermost, pid = pid, proc.StatusNumber(pid, "PPid")
	}
	return outermost
}

// killTogether stops processes before it kills them, so that none sees another die.
func killTogether(list func() []int) {
	for _, sig := range []unix.Signal{unix.SIGSTOP, unix.SIGKILL} {
		for _, pid := range list() {
			_ = unix.Kill(pid, sig)
		}
	}
}
