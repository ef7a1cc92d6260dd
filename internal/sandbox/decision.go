package sandbox

import (
	"github.com/hashicorp/go-hclog"

	"github.com/plugin-shim/plugin-shim/internal/launch/handshake"
	"github.com/plugin-shim/plugin-shim/internal/launch/hosts"
	"github.com/plugin-shim/plugin-shim/internal/launch/shortdir"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/confine"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/denial"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/policy"
)

// Launch is the facts about a host's request to start a plugin.
type Launch struct {
	Path string
	Args []string // with argv[0]
	Env  []string

	RealPath  string   // of the plugin's file, with links resolved
	Dir       string   // its working directory, likewise
	Files     []string // the files that its arguments name
	Home      string   // its HOME, likewise
	HostEnv   []string // that of the process that launches it; nil if that is not known
	Enclosing []string // the entry that holds the isolation of the runs around it

	// Nested says that a wrapper or a Go host already stands before the plugin.
	Nested bool
	// OtherHost says that the host is known to be neither Terraform nor OpenTofu.
	OtherHost bool
	// HostSockets is the directory that a Go host has made for its own sockets.
	HostSockets string

	Caller
}

// Caller is what the process that launches a plugin says of itself. A Decision
// repeats it.
type Caller struct {
	// Shim is the binary that serves as helper and keeper; "" for the running program.
	Shim string
	// Host is the pid of the host, if this process is a wrapper and so ends before it.
	// The plugin then gets a keeper.
	Host int
	// Number identifies the launch to the run's watcher; 0 if that did not see it.
	Number int
}

// Tmp is which TMPDIR a plugin gets.
type Tmp int

// The kinds of TMPDIR.
const (
	Private      Tmp = iota // a short directory of its own
	KeepIfUsable            // the host's, untouched, or else Private
	Shared                  // the host's, under a short name
	Tmpfs                   // a file system of its own
)

// Decision is all that applies to one launch.
type Decision struct {
	// Refusal says why the plugin must not start. If it is set, the rest may not be.
	Refusal error
	Caller

	Plugin  hosts.Plugin
	File    string // the plugin's, for explaining a failure
	Through string // the program that starts it, if it is not executed itself

	Path    string // what to execute
	Args    []string
	Env     []string // all but TMPDIR and the socket directory
	InPlace bool     // execute it in place of this process, with no relay

	Handshake  handshake.Expected
	Transports []string // the relays to try, in order; with none, the host dials the plugin
	HoldName   bool     // after a crash, the keeper has to keep the relay's name from other users

	Tmp          Tmp
	TmpRequest   shortdir.Request
	NeedsPrivate bool   // it does not start if no private directory can be made
	SocketDir    string // the host's choice, if that is to be honoured

	Offline bool
	// FileOnly forbids it to send its host to any address but a socket file.
	FileOnly bool
	Confine  []confine.Access // one for each policy that confines it
	Create   []string         // directories to make first
	// Supervised is what a supervisor is to look at; nil if the plugin has none.
	Supervised *denial.Plugin
	// LeavesWatcher makes the watcher let go of the plugin, so that the supervisor can trace it.
	LeavesWatcher bool
	// SeesParent lets a confined plugin ask whether its keeper lives.
	SeesParent bool
	// OwnStdio keeps the host's stdin and terminal from it.
	OwnStdio bool

	Watcher  string // the address that takes notices; "" if there is none
	Counting bool   // the watcher wants its figures
	Log      hclog.Level

	RealDir string // its working directory, if it is isolated

	Matched []string      // the patterns of --offline that it matches
	Rules   []policy.Rule // one for each policy
}

// Isolated reports whether the plugin has to start through the isolation helper.
func (d Decision) Isolated() bool {
	return d.Offline || d.Tmp == Tmpfs || len(d.Confine) > 0 || d.Supervised != nil
}
