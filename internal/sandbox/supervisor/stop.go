package supervisor

import (
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/launch/hosts"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/denial"
	"github.com/plugin-shim/plugin-shim/internal/sys/await"
	"github.com/plugin-shim/plugin-shim/internal/sys/finding"
	"github.com/plugin-shim/plugin-shim/internal/sys/proc"
)

// This file is what a denial does under "stop". The plugin must not act on it unseen, and the host must not lose
// track of anything that the plugin has made. Killing a provider would lose every resource that it is creating, since
// the host learns of one only from the provider's reply.

// method is a way of stopping. The first three kill the plugin at once.
type method int

const (
	// killNow is for a plugin that has not started, or whose host has no known way to wind down.
	killNow method = iota
	// failAndKill is for a command that changes nothing and heeds no interrupt. It also makes sure of the status.
	failAndKill
	// interruptAndKill is for a plugin that has not printed its handshake, or has ended, while others may be at work.
	interruptAndKill
	// cancelPlan interrupts the host twice. After one interrupt or a dead provider, it may still save a plan: in a
	// check block, every error is only a warning.
	cancelPlan
	// interruptThenFail holds the call, interrupts the host as one Ctrl-C does, and then lets the call fail. The
	// provider replies with what it has made so far.
	interruptThenFail
	// interruptThenKill is the same for a deletion, but the call never returns. Providers take a deletion that failed
	// for one that was not needed, and the host would forget the resource. Without a reply, the host keeps it.
	interruptThenKill
)

// stopper stops one plugin. Its zero host is one that shim does not know.
type stopper struct {
	host    host
	pipes   []uint64
	serving func() bool // the host has had the plugin's handshake; nil before the plugin starts
	kill    func(why *finding.Finding)

	signalled, cancelled sync.Once
}

// choose is told whether the plugin has ended, so that the denial is that of a daemon which it has left.
func (s *stopper) choose(tid int, d denial.Denial, isLate bool) method {
	switch work := s.host.work; {
	case work == hosts.UnknownWork, s.serving == nil, isLate && !s.host.isRunning():
		return killNow
	case work == hosts.Reading, work == hosts.Planning && !isLate && !s.serving():
		return failAndKill
	case work == hosts.Planning:
		return cancelPlan
	case isLate, !s.serving():
		return interruptAndKill
	case work == hosts.Destroying, isRemoval(d) && s.helperOf(tid) == 0:
		return interruptThenKill
	}
	return interruptThenFail
}

// isRemoval reports whether a denied call would have removed or replaced a file.
func isRemoval(d denial.Denial) bool {
	_, err := os.Lstat(d.What)
	return d.Kind == denial.Write && d.ChangesDirectory && err == nil
}

// explain says what was denied, what that does to the run, and how to allow it.
func (s *stopper) explain(d denial.Denial, how method) *finding.Finding {
	cause := fmt.Sprintf("%s was stopped, as its policy denied %s", d.Plugin, d)
	switch {
	case how == killNow, how == failAndKill:
	case how == cancelPlan:
		cause += "; the plan was cancelled with two interrupts, and nothing was changed"
	case s.host.work == hosts.Building:
		cause += "; the run was interrupted as by one Ctrl-C, and Packer cleans up what it has made"
	default:
		cause += "; the run was interrupted as by one Ctrl-C: what it has made is in the state, " +
			"but resources in flight may be tainted"
	}
	return &finding.Finding{Cause: cause, Remedy: d.Remedy()}
}

// carryOut returns a channel that is closed when the denied call of the thread tid may fail.
func (s *stopper) carryOut(how method, tid int, d denial.Denial, why *finding.Finding) (release <-chan struct{}) {
	if how <= interruptAndKill {
		s.signalHost(how)
		s.kill(why)
	}
	return await.Background(func() {
		s.signalled.Do(func() { s.signalHost(how) })
		if how != cancelPlan {
			s.cancelled.Do(s.host.awaitCancellation)
		}
		if how != interruptThenFail {
			time.Sleep(replyTime)
			s.kill(why)
		}
		s.endCaller(tid, d)
	})
}

func (s *stopper) signalHost(how method) {
	if how == killNow {
		return
	}
	s.host.failAtExit()
	if how == cancelPlan {
		s.host.interruptTwice()
	} else if how != failAndKill {
		s.host.interruptOnce()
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
