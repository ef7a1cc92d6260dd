package supervisor

import (
	"os"
	"slices"
	"strings"

	"github.com/plugin-shim/plugin-shim/internal/launch/hosts"
	"github.com/plugin-shim/plugin-shim/internal/sys/finding"
	"github.com/plugin-shim/plugin-shim/internal/sys/proc"
)

// Host is the Terraform, OpenTofu or Packer that has started a plugin. The zero value stands for any other.
type Host struct {
	Pid  int
	Work hosts.Work
	// RepliesFiltered says that the wrapper withholds the plugin's replies once Supervisor.HasStopped.
	RepliesFiltered bool
}

// FindHost starts at the wrapper's parent, and passes over what stands for the plugin there, such as a script.
func FindHost(pid int) Host {
	for ; pid > 0; pid = proc.StatusNumber(pid, "PPid") {
		program := programOf(pid)
		args := strings.Split(proc.Read(proc.Dir(pid)+"/cmdline"), "\x00")
		if work := hosts.WorkOf(program, args); work != hosts.UnknownWork {
			return Host{Pid: pid, Work: work}
		}
		if program.GoPlugin || !hosts.StartedAsPlugin(proc.Environment(pid)) {
			break
		}
	}
	return Host{}
}

// CheckStoppable returns why a stop could not keep its promise for a host that changes things, or nil. Only a watcher
// can fail a process's status, keep a Ctrl-C from becoming the second interrupt, and hold back Terragrunt's next unit.
func (h Host) CheckStoppable() error {
	isUnwatched := func(pid int) bool {
		tracer := proc.StatusNumber(pid, "TracerPid")
		return !strings.HasPrefix(proc.Read(proc.Dir(tracer)+"/cmdline"), "shim\x00")
	}
	switch {
	case isUnwatched(h.Pid):
		return &finding.Finding{
			Cause: "shim wrap alone can't safely stop a command that changes things", Remedy: "start the host with shim run",
		}
	case slices.ContainsFunc(terragruntsAbove(h.Pid), isUnwatched):
		return &finding.Finding{
			Cause: "a stop could not keep Terragrunt from changing other units", Remedy: "put shim run before terragrunt",
		}
	}
	return nil
}

func programOf(pid int) hosts.Program {
	exe := proc.Dir(pid) + "/exe"
	file, _ := os.Readlink(exe)
	return hosts.ReadProgram(file, exe)
}

// terragruntsAbove returns the Terragrunt processes from which a process descends.
func terragruntsAbove(pid int) (pids []int) {
	for ; pid > 0; pid = proc.StatusNumber(pid, "PPid") {
		if hosts.Classify(programOf(pid), nil) == hosts.Terragrunt {
			pids = append(pids, pid)
		}
	}
	return pids
}
