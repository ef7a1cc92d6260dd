package proc

import (
	"fmt"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/sys/finding"
	"github.com/plugin-shim/plugin-shim/internal/sys/paths"
)

// This file finds out which limit on threads and processes has been reached, and says so with a remedy.

// TaskLimits is how many threads and processes may run. 0 stands for no limit.
type TaskLimits struct {
	User, Cgroup int
	Shim         int // how many are shim's own now, if the limit is tight
}

// Tight reports whether a few plugins could use the limit up.
func (l TaskLimits) Tight() bool {
	const few = 1024
	return 0 < l.User && l.User < few || 0 < l.Cgroup && l.Cgroup < few
}

// TaskLimit returns the limits on this process's threads and children.
func TaskLimit() (limit TaskLimits) {
	var user unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_NPROC, &user) == nil && user.Cur < 1<<31 {
		limit.User = int(user.Cur)
	}
	for _, file := range CgroupFiles("pids", "pids.max", "pids.max") {
		if n, err := strconv.Atoi(Read(file)); err == nil {
			limit.Cgroup = n
			break
		}
	}
	if limit.Tight() {
		limit.Shim = ownTasks()
	}
	return limit
}

// RefusedTasks is how often the limit of this process's cgroup has refused a thread or a process.
func RefusedTasks() (count int) {
	for _, file := range CgroupFiles("pids", "pids.events", "pids.events") {
		refused, _ := strconv.Atoi(WordAfter(Read(file), "max "))
		count = max(count, refused)
	}
	return count
}

// ownTasks counts the threads of all processes that run this program.
func ownTasks() (tasks int) {
	for _, dir := range Processes(func(dir string) bool { return paths.SameFile(dir+"/exe", "/proc/self/exe") }) {
		count, _ := strconv.Atoi(WordAfter(Read(dir+"/status"), "\nThreads:"))
		tasks += count
	}
	return tasks
}

// MoreTasks is the remedy for a limit on threads and processes.
const MoreTasks = "raise that limit, or spare shim's own threads (about 10 for each running plugin) with --no-wrap, " +
	"which can't isolate"

// Describe gives the limits in brackets, after a space, or "" if there are none.
func (l TaskLimits) Describe() string {
	var limits []string
	if l.User > 0 {
		limits = append(limits, fmt.Sprint("ulimit -u is ", l.User))
	}
	if l.Cgroup > 0 {
		limits = append(limits, fmt.Sprint("the cgroup's pids.max is ", l.Cgroup))
	}
	if len(limits) == 0 {
		return ""
	}
	if l.Shim > 0 {
		limits = append(limits, fmt.Sprint("shim itself uses ", l.Shim))
	}
	return " (" + strings.Join(limits, ", and ") + ")"
}

// OutOfTasks explains that what could not be done for want of a thread or process.
func OutOfTasks(what string, l TaskLimits) *finding.Finding {
	return &finding.Finding{
		Cause: what + ": no more threads or processes may be started" + l.Describe(), Remedy: MoreTasks,
	}
}

// MaybeOutOfTasks is for a process of shim's that ended without a word, as Go
// programs do when they can't start a thread.
func MaybeOutOfTasks(what string, l TaskLimits) *finding.Finding {
	return &finding.Finding{
		Cause: what + ", perhaps at the limit on threads and processes" + l.Describe(), Remedy: MoreTasks,
	}
}
