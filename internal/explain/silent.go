package explain

import (
	"cmp"
	"fmt"
	"strconv"
	"time"

	"github.com/plugin-shim/plugin-shim/internal/sys/finding"
	"github.com/plugin-shim/plugin-shim/internal/sys/proc"
)

// This file explains a plugin that keeps its host waiting, by what the kernel knows of it.

// silent explains a plugin that has not printed its handshake.
func silent(name string, after time.Duration, a activity, words string) *finding.Finding {
	cause := fmt.Sprintf("%s has printed no handshake after %.0f s (hosts give up at 60 s)", name, after.Seconds())
	found := stuck(cause, after, a, words)
	found.Kind = finding.ErrNoHandshake
	return found
}

// stuck adds to a cause what the plugin is doing.
func stuck(cause string, after time.Duration, a activity, words string) *finding.Finding {
	found := &finding.Finding{Cause: cause}
	const high = 10 // percent
	var state string
	switch {
	case !a.Known:
		found.Remedy = "check what it is waiting for, and that it is a plugin"
	case a.Stopped:
		state, found.Remedy = "is stopped", "continue it with SIGCONT"
	case a.InKernel && a.Pressure.Memory >= high:
		state, found.Remedy = "is starved of memory", moreMemory
	case a.Runnable > after/4 && a.Runnable > a.CPU:
		state, found.Remedy = "is starved of CPU", "run fewer jobs at once, or give the runner more CPU"
	case a.CPU > after/4:
		state, found.Remedy = "is running", "it is busy with work of its own, which TF_LOG=debug may show"
	case a.InKernel:
		state, found.Remedy = "is waiting for a disk", "check the load on the file system that holds it"
	default:
		state, found.Remedy = "is waiting", "check what for, such as input, a lock or the network, and that it is a plugin"
	}
	if a.Known {
		found.Cause += fmt.Sprintf(": it %s, having run for %.1f s and waited %.1f s for a processor",
			state, a.CPU.Seconds(), a.Runnable.Seconds())
	}
	if p := a.Pressure; p.Of != "" {
		found.Cause += fmt.Sprintf(", and the pressure on %s is %.0f%% for CPU and %.0f%% for memory", p.Of, p.CPU, p.Memory)
	}
	if words != "" {
		found.Cause += "; it last said: " + words
	}
	return found
}

// activity is what a plugin's processes have done since they started.
type activity struct {
	Known    bool          // /proc shows them
	CPU      time.Duration // spent running
	Runnable time.Duration // spent waiting for a processor
	Stopped  bool          // one is stopped by a signal
	InKernel bool          // one waits for a disk or for memory
	Pressure pressure
}

// pressure is the share of the last minute, in percent, in which some task had
// to wait for a resource.
type pressure struct {
	Of          string // "the cgroup" or "the machine"; "" if the kernel does not say
	CPU, Memory float64
}

// activityOf says what a process and its descendants have been doing.
func activityOf(root int) activity {
	a := activity{Pressure: readPressure()}
	for _, pid := range append(proc.Descendants(root), root) {
		for _, thread := range proc.Threads(pid) {
			var ran, waited time.Duration
			_, err := fmt.Sscanf(proc.Read(thread+"/schedstat"), "%d %d", &ran, &waited)
			if fields := proc.Stat(thread); err == nil && len(fields) > 0 {
				// Threads wait side by side, so their waits don't add up.
				a.Known, a.CPU, a.Runnable = true, a.CPU+ran, max(a.Runnable, waited)
				a.Stopped = a.Stopped || fields[0] == "T"
				a.InKernel = a.InKernel || fields[0] == "D"
			}
		}
	}
	return a
}

// readPressure prefers the cgroup's figures, since its limits are what a job runs into.
func readPressure() pressure {
	read := func(of, cpuFile, memoryFile string) pressure {
		cpu, err := strconv.ParseFloat(proc.WordAfter(proc.Read(cpuFile), "avg60="), 64)
		if err != nil {
			return pressure{}
		}
		memory, _ := strconv.ParseFloat(proc.WordAfter(proc.Read(memoryFile), "avg60="), 64)
		return pressure{Of: of, CPU: cpu, Memory: memory}
	}
	dir := cmp.Or(proc.CgroupFiles("", "", "")...) // its directory in cgroup v2
	return cmp.Or(read("the cgroup", dir+"/cpu.pressure", dir+"/memory.pressure"),
		read("the machine", "/proc/pressure/cpu", "/proc/pressure/memory"))
}
