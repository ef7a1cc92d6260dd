package supervisor

import (
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/launch/hosts"
	"github.com/plugin-shim/plugin-shim/internal/launch/plugins"
	"github.com/plugin-shim/plugin-shim/internal/sys/interrupt"
	"github.com/plugin-shim/plugin-shim/internal/sys/proc"
	"github.com/plugin-shim/plugin-shim/internal/sys/programs"
	"github.com/plugin-shim/plugin-shim/internal/sys/tracee"
)

// host is the Terraform, OpenTofu or Packer that has started the plugin.
type host struct {
	pid   int
	pidfd int
	work  hosts.Work
	inRun bool // the plugin reports to the watcher of a `shim run`
}

// findHost starts at the wrapper's parent, and passes over what stands for the plugin there, such as a script.
// It is called at the start, so that a stop needs no descriptor to tell what to do.
func findHost(pid int) host {
	for ; pid > 0; pid = proc.StatusNumber(pid, "PPid") {
		dir := tracee.Dir(pid)
		file, _ := os.Readlink(dir + "/exe")
		build := programs.ReadBuild(dir + "/exe")
		program := hosts.Program{
			Path: file, RealPath: file, Go: build.Go, Package: build.Package, GoPlugin: build.GoPlugin != "",
		}
		if work := hosts.WorkOf(program, strings.Split(proc.Read(dir+"/cmdline"), "\x00")); work != hosts.UnknownWork {
			pidfd, _ := unix.PidfdOpen(pid, 0)
			return host{pid: pid, pidfd: pidfd, work: work}
		}
		if build.GoPlugin != "" || !plugins.StartedAsPlugin(proc.Environment(pid)) {
			break
		}
	}
	return host{}
}

// failAtExit asks the run's watcher to make sure that the host's status is a failure.
func (h host) failAtExit() { interrupt.AskToFail(h.pid) }

// isRunning is for a daemon that may have outlived the host, whose pid may be another process's by now.
func (h host) isRunning() bool {
	exited, err := hasEvent(h.pidfd, unix.POLLIN)
	return h.pidfd > 0 && !exited && err == nil
}

func (h host) interruptOnce() {
	isWatched := h.inRun && proc.StatusNumber(h.pid, "TracerPid") != 0
	interrupt.Once(h.pid, isWatched)
}

func (h host) interruptTwice() {
	_ = unix.Kill(h.pid, unix.SIGINT)
	time.Sleep(interruptGap)
	_ = unix.Kill(h.pid, unix.SIGINT)
}

// awaitCancellation returns when the host has had time to cancel its providers' work.
func (h host) awaitCancellation() {
	deadline := time.Now().Add(maxHold)
	time.Sleep(minHold)
	isRunnable := func(pid int) bool { return proc.HasThreadIn(pid, "RD") }
	for quiet := 0; quiet < 3 && time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		quiet++
		if proc.HasThreadIn(h.pid, "RDtT") || slices.ContainsFunc(proc.Tracees(), isRunnable) {
			quiet = 0
		}
	}
}
