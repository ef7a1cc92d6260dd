package explain

import (
	"fmt"
	"strconv"
	"time"

	"github.com/plugin-shim/plugin-shim/internal/sys/proc"
)

// This file reads what the kernel knows of a plugin that is slow or was killed.

// OOMKills is how many processes the out-of-memory killer has taken from this
// process's memory cgroup. It is 0 where the cgroup does not show it.
func OOMKills() int {
	for _, file := range proc.CgroupFiles("memory", "memory.oom_control", "memory.events") {
		if number := proc.WordAfter(proc.Read(file), "\noom_kill "); number != "" {
			kills, _ := strconv.Atoi(number)
			return kills
		}
	}
	return 0
}

// pressure prefers the cgroup's figures, since its limits are what a job runs into.
func pressure() Pressure {
	for _, dir := range proc.CgroupFiles("", "", "") { // its directory in cgroup v2
		if p, ok := readPressure("the cgroup", dir+"/cpu.pressure", dir+"/memory.pressure"); ok {
			return p
		}
	}
	p, _ := readPressure("the machine", "/proc/pressure/cpu", "/proc/pressure/memory")
	return p
}

func readPressure(of, cpuFile, memoryFile string) (Pressure, bool) {
	cpu, err := strconv.ParseFloat(proc.WordAfter(proc.Read(cpuFile), "avg60="), 64)
	if err != nil {
		return Pressure{}, false
	}
	memory, _ := strconv.ParseFloat(proc.WordAfter(proc.Read(memoryFile), "avg60="), 64)
	return Pressure{Of: of, CPU: cpu, Memory: memory}, true
}

// Activity is what a plugin's processes have done since they started.
type Activity struct {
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

// activityOf says what some processes have been doing.
func activityOf(pids []int) Activity {
	a := Activity{Pressure: pressure()}
	for _, pid := range pids {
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
