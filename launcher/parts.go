//go:build linux

package launcher

import (
	"os/exec"
	"syscall"

	"github.com/hashicorp/go-hclog"

	"github.com/plugin-shim/plugin-shim/internal/launch"
	"github.com/plugin-shim/plugin-shim/internal/launch/handshake"
	"github.com/plugin-shim/plugin-shim/internal/sys/finding"
)

// This file has all that a plugin's life needs from outside. `shim wrap` passes in its own parts: see
// internal/command/wrap. Go hosts call Start instead, and need nothing here.

// Parts are the optional features of one launch.
type Parts struct {
	Sandbox  Sandbox // may be nil
	Observer Observer
	Reporter Reporter
	Logger   hclog.Logger // is told of each decision
	// Dedicated is as in [Options].
	Dedicated bool
}

// Sandbox isolates a plugin.
type Sandbox interface {
	// Start calls fork for a process that becomes the command. It returns once the command runs, with the name of
	// the plugin's tmpfs if it has one. After an error, the launcher ends that process.
	Start(command launch.Command, fork launch.Fork) (tmpfs string, err error)
	// Approve may refuse the plugin's handshake. socket is the real path of the file that it names, or "".
	// If it returns a Carry, every connection has to pass through that, and Approve may have changed the line to suit.
	Approve(line *handshake.Line, socket string) (launch.Carry, error)
	// Wait is called when the plugin has exited. It returns the cause, if the sandbox has ended the plugin.
	Wait() error
}

// Observer follows a plugin's life, to explain what goes wrong. Its methods are called from several goroutines.
type Observer interface {
	Started(pid int)
	// RecordOutput is shown the plugin's stderr, and its stdout without the handshake.
	RecordOutput(chunk []byte, isStderr bool)
	// Announced is shown the handshake, and returns an error if no host could use it.
	Announced(line handshake.Line) error
	// Asked is called before the host's bytes reach the plugin.
	Asked()
	// Answered is shown the start of the plugin's first answer, and reports whether that refuses the host.
	Answered(start []byte) (refused bool)
	// Exited is called last. For an early end it returns the cause.
	Exited(status syscall.WaitStatus, ending launch.Ending) error
}

// Reporter stands for the user, and for the run around a launch. Its methods are called from several goroutines.
type Reporter interface {
	// Notify is given a failure that the host won't show, and Warn a problem that does not stop the plugin.
	Notify(err error)
	Warn(err error)
	// Record is given figures as they become known, since a host may kill this process at any time.
	Record(figures launch.Usage)
	// Hold is offered a descriptor that should stay open until the run ends. It has to copy it.
	Hold(name string, fd int)
}

// Launch is [Start] for a launch that has been planned. Of cmd, only the directory, files and attributes count.
func Launch(cmd *exec.Cmd, spec launch.Spec, parts Parts) (*Plugin, error) {
	p := newLife(cmd, spec, parts)
	if err := p.start(cmd); err != nil {
		return nil, public(err)
	}
	go p.live()
	return &Plugin{p}, nil
}

// LaunchInPlace is [Exec] for a launch that has been planned.
func LaunchInPlace(spec launch.Spec, parts Parts) error {
	if parts.Sandbox != nil {
		return public(errOutlives())
	}
	return public(newLife(&exec.Cmd{}, spec, parts).execInPlace())
}

func errOutlives() error {
	return &finding.Finding{Kind: finding.ErrNotIsolated, Cause: "a plugin that outlives its host can't be isolated"}
}
