package supervisor

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/sandbox/confine"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/denial"
	"github.com/plugin-shim/plugin-shim/internal/sys/paths"
	"github.com/plugin-shim/plugin-shim/internal/sys/proc"
)

// Landlock keeps a plugin's signals from all processes but its own and its keeper. The call's result does not always
// show that: a signal to a group succeeds if it reaches one member, and an audit refuses nothing. So this file looks at
// the receivers before the call, which may also end its caller.

var refusedSignal = denial.Use{Kind: denial.Call, What: "kill", Key: "ignore", Refused: true}

// enteredSignal returns how to resume a thread that is about to send a signal.
func (t *fileTracer) enteredSignal(th *thread) (resume int) {
	receivers := th.receivers()
	if len(receivers) == 1 && t.threads[receivers[0]] != nil {
		return unix.PTRACE_CONT
	}
	const scopesSignals = 6
	version, _ := confine.Version()
	sharesPids := paths.SameFile(proc.Dir(th.id)+"/ns/pid", "/proc/self/ns/pid")
	if version >= scopesSignals && sharesPids && slices.ContainsFunc(receivers, t.isOutsider) {
		t.report(th.id, refusedSignal)
		return unix.PTRACE_CONT
	}
	return unix.PTRACE_SYSCALL
}

// leftSignal reports a refusal that could not be foreseen, as of a signal to a keeper that is not under Landlock.
func (t *fileTracer) leftSignal(th *thread, errno unix.Errno) {
	if errno == unix.EPERM && slices.ContainsFunc(th.receivers(), canSignal) {
		t.report(th.id, refusedSignal)
	}
}

// receivers returns the processes, or the thread, that the thread's call signals.
func (th *thread) receivers() (pids []int) {
	id := int(int32(th.attempt.args[0]))
	if th.attempt.action == signalsByFD {
		id, _ = strconv.Atoi(proc.WordAfter(th.read("fdinfo/"+strconv.Itoa(id)), "\nPid:"))
		if id <= 0 { // it has ended
			return nil
		}
	}
	const everyone = -1
	switch {
	case id > 0:
		return []int{id}
	case id == 0:
		group, _ := unix.Getpgid(th.id)
		id = -group
	}
	for _, dir := range proc.Processes(func(string) bool { return true }) {
		pid, _ := strconv.Atoi(filepath.Base(dir))
		if group, err := unix.Getpgid(pid); err == nil && (id == everyone || id == -group) {
			pids = append(pids, pid)
		}
	}
	return pids
}

// isOutsider reports whether a signal would reach a process, were it not for Landlock. One of the plugin's own has no
// tracer once it is a zombie.
func (t *fileTracer) isOutsider(pid int) bool {
	status := proc.Read(proc.Dir(pid) + "/status")
	isAlive := !slices.Contains([]string{"", "Z", "X"}, proc.WordAfter(status, "\nState:"))
	isOwn := pid == t.keeper || proc.WordAfter(status, "\nTracerPid:") == strconv.Itoa(os.Getpid())
	return isAlive && !isOwn && canSignal(pid)
}

func canSignal(pid int) bool { return unix.Kill(pid, 0) == nil }
