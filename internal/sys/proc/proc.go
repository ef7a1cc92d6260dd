// Package proc is how shim deals with processes, its own included: what /proc and the cgroup files say of them, their
// limits and capabilities, waiting for them, interrupting them, and looking into them with ptrace.
package proc

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
)

// Works reports whether /proc shows this process's own pid namespace.
var Works = sync.OnceValue(func() bool {
	self, _ := os.Readlink("/proc/self")
	return self == strconv.Itoa(os.Getpid())
})

// InitReaps reports whether process 1 seems to collect orphans: it catches, blocks
// or ignores SIGCHLD. A container's sleep or tail does none of these. If there is
// no telling, the answer is yes.
var InitReaps = sync.OnceValue(func() bool {
	status := Read("/proc/1/status")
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
	text, err := os.ReadFile(Dir(pid) + "/environ")
	if err != nil || !Works() {
		return nil
	}
	return strings.Split(string(text), "\x00")
}

// Processes returns the directories in /proc of the processes that are wanted.
func Processes(wanted func(dir string) bool) []string {
	dirs, _ := filepath.Glob("/proc/[0-9]*")
	return slices.DeleteFunc(dirs, func(dir string) bool { return !wanted(dir) })
}

// Tracees lists the processes that this one's first thread traces.
func Tracees() (pids []int) {
	for _, dir := range Processes(func(string) bool { return true }) {
		if pid, _ := strconv.Atoi(filepath.Base(dir)); StatusNumber(pid, "TracerPid") == os.Getpid() {
			pids = append(pids, pid)
		}
	}
	return pids
}

// Threads returns the directories in /proc of a process's threads.
func Threads(pid int) (dirs []string) {
	if !Works() {
		return nil
	}
	dirs, _ = filepath.Glob(Dir(pid) + "/task/*")
	return dirs
}

// Descendants lists a process's children, their children, and so on.
func Descendants(pid int) (pids []int) {
	for _, thread := range Threads(pid) {
		for field := range strings.FieldsSeq(Read(thread + "/children")) {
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

// Stat returns the fields that follow the name in a stat file: state, ppid,
// pgrp, session, tty, tpgid, flags and so on.
func Stat(dir string) []string {
	text := Read(dir + "/stat")
	return strings.Fields(text[strings.LastIndexByte(text, ')')+1:])
}

// Exiting reports whether a process is gone or has begun to exit, which closes
// its sockets some time before it can be waited for. It needs Works.
func Exiting(pid int) bool {
	const pfExiting = 0x4 // linux/sched.h
	fields := Stat(Dir(pid))
	if len(fields) < 7 {
		return true
	}
	flags, _ := strconv.ParseUint(fields[6], 10, 64)
	return flags&pfExiting != 0
}

// Killed reports whether a process is Exiting, or has been sent SIGKILL.
func Killed(pid int) bool {
	return hasSignal(Read(Dir(pid)+"/status"), syscall.SIGKILL, "ShdPnd", "SigPnd") || Exiting(pid)
}

// StatusNumber returns a field of a process's status file, such as "PPid", or 0.
func StatusNumber(pid int, field string) int {
	number, _ := strconv.Atoi(WordAfter(Read(Dir(pid)+"/status"), "\n"+field+":"))
	return number
}

// HasThreadIn reports whether a thread of a process is in one of these states, given by their letters.
func HasThreadIn(pid int, states string) bool {
	return slices.ContainsFunc(Threads(pid), func(thread string) bool {
		fields := Stat(thread)
		return len(fields) > 0 && strings.Contains(states, fields[0])
	})
}
