package launch

import (
	"net"
	"syscall"
	"time"
)

// This file has the optional features of a launch, which `shim wrap` and package launcher put in its Spec.

// Sandbox isolates a plugin.
type Sandbox interface {
	// Start calls fork for a process that becomes the command. It returns once the command runs, with the name of
	// the plugin's tmpfs if it has one. After an error, that process is ended.
	Start(command Command, fork Fork) (tmpfs string, err error)
	// Approve may refuse the plugin's handshake. socket is the real path of the file that it names, or "".
	// If it returns a Carry, every connection has to pass through that, and Approve may have changed the line to suit.
	Approve(line *Handshake, socket string) (Carry, error)
	// Wait is called when the plugin has exited. It returns the cause, if the sandbox has ended the plugin.
	Wait() error
}

// Observer follows a plugin's life, to explain what goes wrong. Its methods are called from several goroutines.
type Observer interface {
	Started(spec *Spec, pid int)
	// RecordOutput is shown the plugin's stderr, and its stdout without the handshake.
	RecordOutput(chunk []byte, isStderr bool)
	// Announced is shown the handshake, and returns an error if no host could use it.
	Announced(line Handshake) error
	// Asked is called before the host's bytes reach the plugin.
	Asked()
	// Answered is shown the start of the plugin's first answer, and reports whether that refuses the host.
	Answered(start []byte) (refused bool)
	// Exited is called last. For an early end it returns the cause.
	Exited(status syscall.WaitStatus, ending Ending) error
}

// Reporter stands for the user, and for the run around a launch. Its methods are called from several goroutines.
type Reporter interface {
	// Notify is given a failure that the host won't show, and Warn a problem that does not stop the plugin.
	Notify(err error)
	Warn(err error)
	// Record is given figures as they become known, since a host may kill this process at any time.
	Record(figures Usage)
	// Hold is offered a descriptor that should stay open until the run ends. It has to copy it.
	Hold(name string, fd int)
}

// Command is a process that a sandbox is asked to start.
type Command struct {
	Path   string
	Args   []string
	Attr   *syscall.ProcAttr
	OwnDir string // the real path of the plugin's private directory, or ""
}

// Fork is syscall.ForkExec for the plugin's process, or for the one that will become the plugin. A second call ends
// the process of the first. The keeper, if there is one, shares the Landlock ruleset, unless that is -1.
type Fork func(path string, argv []string, attr *syscall.ProcAttr, ruleset int) (pid int, err error)

// Carry passes bytes between a host and a plugin, and returns when either has ended.
type Carry func(host, plugin net.Conn)

// Ending is how a plugin's life ended.
type Ending int

// The endings.
const (
	Ordinary Ending = iota // it has nothing to explain
	Early                  // it exited before its handshake
	Crashed                // it died while its host needed it
)

// Usage has those figures of a launch that have become known. Each only ever grows.
type Usage struct {
	Start        time.Duration // until the handshake; 0 if there was none
	CPU          time.Duration
	PeakMemory   int64
	RelayedBytes int64
	Ended        int64 // in Unix nanoseconds
	Failed       bool
}
