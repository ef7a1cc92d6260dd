package inspect

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"
)

// ProcWorks reports whether /proc shows this process's own pid namespace.
var ProcWorks = sync.OnceValue(func() bool {
	self, _ := os.Readlink("/proc/self")
	return self == strconv.Itoa(os.Getpid())
})

// InitReaps reports whether process 1 seems to collect orphans: it catches, blocks
// or ignores SIGCHLD. A container's sleep or tail does none of these. If there is
// no telling, the answer is yes.
var InitReaps = sync.OnceValue(func() bool {
	status := read("/proc/1/status")
	return status == "" || hasSignal(status, syscall.SIGCHLD, "SigCgt", "SigBlk", "SigIgn")
})

// hasSignal reports whether one of these sets in a status file has sig.
func hasSignal(status string, sig syscall.Signal, sets ...string) bool {
	return slices.ContainsFunc(sets, func(set string) bool {
		var signals uint64
		_, rest, _ := strings.Cut(status, "\n"+set+":")
		_, _ = fmt.Sscanf(rest, "%x", &signals)
		return signals&(1<<(sig-1)) != 0
	})
}

// Environment returns the variables with which a process started, or nil if they can't be read.
func Environment(pid int) []string {
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/environ", pid))
	if err != nil || !ProcWorks() {
		return nil
	}
	return strings.Split(string(text), "\x00")
}

// processes returns the directories in /proc of the processes that are wanted.
func processes(wanted func(dir string) bool) []string {
	dirs, _ := filepath.Glob("/proc/[0-9]*")
	return slices.DeleteFunc(dirs, func(dir string) bool { return !wanted(dir) })
}

// ownTasks counts the threads of all processes that run this program.
func ownTasks() (tasks int) {
	for _, dir := range processes(func(dir string) bool { return SameFile(dir+"/exe", "/proc/self/exe") }) {
		count, _ := strconv.Atoi(wordAfter(read(dir+"/status"), "\nThreads:"))
		tasks += count
	}
	return tasks
}

// Tracees lists the processes that this one's first thread traces.
func Tracees() (pids []int) {
	self := strconv.Itoa(os.Getpid())
	for _, dir := range processes(func(dir string) bool { return wordAfter(read(dir+"/status"), "\nTracerPid:") == self }) {
		pid, _ := strconv.Atoi(filepath.Base(dir))
		pids = append(pids, pid)
	}
	return pids
}

// LastingZombies counts shim's zombies that process 1 does not collect. Some inits
// do that only every second or two, so it waits for that long if there are any.
func LastingZombies() int {
	isOurs := func(dir string) bool {
		fields := stat(dir)
		return len(fields) > 1 && fields[0] == "Z" && fields[1] == "1" && strings.HasPrefix(read(dir+"/comm"), "shim")
	}
	dirs := processes(isOurs)
	for deadline := time.Now().Add(4 * time.Second); len(dirs) > 0 && isOurs(dirs[0]); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			return len(dirs)
		}
	}
	return 0
}

// threads returns the directories in /proc of a process's threads.
func threads(pid int) (dirs []string) {
	if !ProcWorks() {
		return nil
	}
	dir := fmt.Sprintf("/proc/%d/task/", pid)
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		dirs = append(dirs, dir+entry.Name())
	}
	return dirs
}

// Descendants lists a process's children, their children, and so on.
func Descendants(pid int) (pids []int) {
	for _, thread := range threads(pid) {
		for field := range strings.FieldsSeq(read(thread + "/children")) {
			child, _ := strconv.Atoi(field)
			pids = append(append(pids, child), Descendants(child)...)
		}
	}
	return pids
}

// WritesTo reports whether a process's stdout or stderr is one of these pipes.
func WritesTo(pid int, pipes []uint64) bool {
	return slices.ContainsFunc([]int{1, 2}, func(fd int) bool {
		target, _ := os.Readlink(fmt.Sprintf("/proc/%d/fd/%d", pid, fd))
		return slices.ContainsFunc(pipes, func(inode uint64) bool { return target == fmt.Sprintf("pipe:[%d]", inode) })
	})
}

// stat returns the fields that follow the name in a stat file: state, ppid,
// pgrp, session, tty, tpgid, flags and so on.
func stat(dir string) []string {
	text := read(dir + "/stat")
	return strings.Fields(text[strings.LastIndexByte(text, ')')+1:])
}

// Exiting reports whether a process is gone or has begun to exit, which closes
// its sockets some time before it can be waited for. It needs ProcWorks.
func Exiting(pid int) bool {
	const pfExiting = 0x4 // linux/sched.h
	fields := stat("/proc/" + strconv.Itoa(pid))
	if len(fields) < 7 {
		return true
	}
	flags, _ := strconv.ParseUint(fields[6], 10, 64)
	return flags&pfExiting != 0
}

// Doomed reports whether a process is Exiting, or has been sent SIGKILL.
func Doomed(pid int) bool {
	return hasSignal(read("/proc/"+strconv.Itoa(pid)+"/status"), syscall.SIGKILL, "ShdPnd", "SigPnd") || Exiting(pid)
}

// Work is what a plugin's processes have done since they started.
type Work struct {
	Known    bool          // /proc shows them
	CPU      time.Duration // spent running
	Runnable time.Duration // spent waiting for a processor
	Stopped  bool          // one is stopped by a signal
	InKernel bool          // one waits for a disk or for memory
	Pressure Pressure
}

// Pressure is the share of the last minute, in percent, in which some task had
// to wait for a resource.
type Pressure struct {
	Of          string // "the cgroup" or "the machine"; "" if the kernel does not say
	CPU, Memory float64
}

// Activity says what some processes have been doing.
func Activity(pids []int) Work {
	a := Work{Pressure: pressure()}
	for _, pid := range pids {
		for _, thread := range threads(pid) {
			var ran, waited time.Duration
			_, err := fmt.Sscanf(read(thread+"/schedstat"), "%d %d", &ran, &waited)
			if fields := stat(thread); err == nil && len(fields) > 0 {
				// Threads wait side by side, so their waits don't add up.
				a.Known, a.CPU, a.Runnable = true, a.CPU+ran, max(a.Runnable, waited)
				a.Stopped = a.Stopped || fields[0] == "T"
				a.InKernel = a.InKernel || fields[0] == "D"
			}
		}
	}
	return a
}
