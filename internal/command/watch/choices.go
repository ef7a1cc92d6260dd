package watch

import (
	"slices"
	"strings"

	"github.com/plugin-shim/plugin-shim/internal/intercept"
	"github.com/plugin-shim/plugin-shim/internal/launch"
	"github.com/plugin-shim/plugin-shim/internal/launch/hosts"
)

// This file has all the watcher's choices, as pure functions. They say how much
// is traced and what is a plugin launch. What applies to a plugin is up to
// wrap.Decide, in the wrapper.

// mode is what the run asks of the watcher.
type mode struct {
	follow   bool // trace all programs, down to the hosts
	enforces bool // a plugin must not run without the user's wrapper, or without its isolation
}

// process is what is known of a traced process.
type process struct {
	kind          hosts.Kind
	inGo          bool     // its program is written in Go
	marks         []string // the entries of its environment that mark a plugin
	belowFrontEnd bool     // it is on the way from a front end to a host
	// wrapping says that it is shim's wrapper, keeper or helper, whose plugin has
	// its Decision. Such a process is traced if that plugin may start a host.
	wrapping bool
}

// target is a program that a process is executing.
type target struct {
	path       string
	args       []string
	marks      []string
	kind       hosts.Kind
	work       hosts.Work
	inGo       bool
	sameFile   bool // as the program that executes it
	threaded   bool // the program that executes it has started a thread
	unreadable bool // its memory can't be read, as it is 32-bit or execute-only
	privileged bool // it is setuid or has capabilities, which tracing denies it
}

// choice is what to do with a process.
type choice struct {
	action  intercept.Action
	next    process
	wrap    bool // redirect it to the wrapper first
	trouble trouble
}

// trouble is what the user has to be told about a choice.
type trouble int

const (
	noTrouble      trouble = iota
	unseenLaunch           // a plugin was executed without passing the watcher
	unreadable             // a program can't be read, and may be a host
	keptPrivilege          // a program is let go so that it keeps its privileges
	lostPrivilege          // a program runs without them
	needsPrivilege         // a privileged host can't be wrapped, and must not run unwrapped
)

// strayStepLimit bounds the stepping of a child whose parent is no known host.
// Go's children execute within 200 stops; one that forks to work may never.
const strayStepLimit = 1000

// steps says how long a child is stepped. A program without threads is a shell
// or make, which stepping would slow down.
func steps(parent process, threaded bool) int {
	switch {
	case parent.wrapping:
		return 0
	case parent.kind.IsHost():
		return intercept.Unlimited
	case threaded:
		return strayStepLimit
	}
	return 0
}

// isLaunch reports whether parent starts t as a plugin.
func (m mode) isLaunch(parent process, t target) bool {
	evidence := hosts.CompareMarks(t.marks, parent.marks)
	switch {
	case parent.wrapping:
		return false
	case evidence == hosts.NewMarks, goHostsPlugin(t.args) > 0:
		return true
	case hosts.IsDescribe(t.path, t.args):
		return parent.kind.IsHost()
	case evidence == hosts.NoMarks:
		return false
	case parent.kind.IsHost() && (hosts.Identify(t.path).HasUsualName() || t.sameFile && hosts.RunsBuiltIn(t.args)):
		return true // even if someone has exported the very values that the host sets
	}
	// A port alone is all that hosts from before 2018 give. But people set one
	// too, for a host or a command that Terragrunt, a front end or a task runner
	// starts. Isolation takes no chances on a program that isn't known to be Go.
	oldHost := parent.kind == hosts.Presumed ||
		parent.kind == hosts.Other && t.threaded && (parent.inGo || m.enforces)
	return evidence == hosts.NewPort && oldHost && (t.kind == hosts.Other || t.sameFile)
}

// goHostsPlugin returns where the plugin stands in args, if a Go host starts it through `shim wrap`, or else 0.
func goHostsPlugin(args []string) int {
	plugin := slices.Index(args, "--") + 1
	if plugin < 4 || plugin == len(args) || args[0] != "shim" || args[1] != "wrap" ||
		!strings.HasPrefix(args[2], launch.ChannelFlag) {
		return 0
	}
	return plugin
}

// followsAll reports whether everything that p starts stays traced.
func (m mode) followsAll(p process) bool {
	switch p.kind {
	case hosts.Known: // the rest are provisioners
		return false
	case hosts.Presumed:
		return m.enforces // a name must not decide whether isolation holds
	case hosts.Terragrunt:
		return m.follow
	}
	return m.follow || p.belowFrontEnd || p.kind == hosts.FrontEnd
}

// keeps reports whether a program that is no plugin stays traced.
func (m mode) keeps(parent process, t target) bool {
	if t.kind == hosts.Snap {
		return m.enforces
	}
	return t.kind != hosts.Other || m.followsAll(parent)
}

// entering chooses as a stepped process enters execve.
func (m mode) entering(parent process, t target) choice {
	switch {
	case t.unreadable && parent.kind.IsHost():
		return m.cantWrap(unreadable)
	case t.unreadable:
		return choice{action: intercept.Keep, next: parent} // judged once it has executed
	case m.isLaunch(parent, t) && len(t.args) > 1 && t.args[0] == "shim" && strings.HasPrefix(t.args[1], "internal-"):
		return m.cantWrap(unseenLaunch) // another build's helper, which would hide the plugin
	case m.isLaunch(parent, t):
		c := choice{action: intercept.LetGo, wrap: true}
		c.next = process{marks: t.marks, belowFrontEnd: true, wrapping: true}
		// A Terragrunt engine is a plugin that starts a host, and any other unknown
		// plugin may be. Those of the usual hosts run a configuration's commands.
		usual := parent.kind == hosts.Known || hosts.IsDescribe(t.path, t.args) ||
			hosts.HasKnownCookie(t.marks) && (t.sameFile || hosts.Identify(t.path).HasUsualName())
		if parent.kind == hosts.Terragrunt || m.enforces && !usual {
			c.action = intercept.Keep
		}
		return c
	case m.keeps(parent, t):
		return choice{action: intercept.Keep, next: parent}
	}
	return choice{action: intercept.LetGo}
}

// entered chooses when a process has become another program.
func (m mode) entered(before process, t target) choice {
	now := process{kind: t.kind, inGo: t.inGo, marks: t.marks}
	now.belowFrontEnd = !before.kind.IsHost() && (before.belowFrontEnd || before.kind == hosts.FrontEnd)
	isShim := len(t.args) > 0 && t.args[0] == "shim"
	switch {
	case before.wrapping && isShim:
		return choice{action: intercept.Keep, next: before}
	case t.unreadable && (m.enforces || t.kind.IsHost()):
		return m.cantWrap(unreadable)
	case m.isLaunch(before, t) && (m.enforces || before.kind.IsHost()):
		return m.cantWrap(unseenLaunch)
	case m.isLaunch(before, t):
		return choice{action: intercept.LetGo, trouble: unseenLaunch}
	case !m.keeps(before, t):
		if t.privileged && !t.unreadable {
			return choice{action: intercept.Restart}
		}
		return choice{action: intercept.LetGo}
	case !t.privileged:
		return choice{action: intercept.Keep, next: now}
	case t.kind.IsHost() && m.enforces:
		return choice{action: intercept.Kill, trouble: needsPrivilege}
	case m.enforces || t.unreadable:
		return choice{action: intercept.Keep, next: now, trouble: lostPrivilege}
	case t.kind.IsHost():
		return choice{action: intercept.Restart, trouble: keptPrivilege}
	}
	return choice{action: intercept.Restart}
}

// cantWrap is the choice for a process whose plugins would get no Decision.
func (m mode) cantWrap(why trouble) choice {
	if m.enforces {
		return choice{action: intercept.Kill, trouble: why}
	}
	return choice{action: intercept.LetGo, trouble: why}
}
