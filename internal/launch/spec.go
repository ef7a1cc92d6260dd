// Package launch runs one plugin's life: it gives the plugin a short private TMPDIR, starts it, rewrites its handshake,
// relays its socket, and cleans up. Start with Spec, which says all about a launch, and Start, which carries one out.
// parts.go has the interfaces through which the optional features come in.
package launch

import (
	"os/exec"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/plugin-shim/plugin-shim/internal/launch/hosts"
	"github.com/plugin-shim/plugin-shim/internal/launch/options"
	"github.com/plugin-shim/plugin-shim/internal/sys/environ"
	"github.com/plugin-shim/plugin-shim/internal/sys/wire"
)

// Spec says all about one launch. The command line, a redirected execve, a Go host and doctor differ only in how they
// fill it in. plan.go has what follows from it.
type Spec struct {
	// Cmd is the plugin as its host has asked for it. Its Env is complete.
	Cmd *exec.Cmd
	options.Options
	Host Host

	// The run around the launch, if there is one:
	RunTmpDir  string       // the real path of its TMPDIR
	MayKeepTmp bool         // a usable TMPDIR is left as it is, as `shim run` does without isolation
	Watcher    *wire.Uplink // the launch's line to its watcher

	// What the plugin gets. A sandbox may change these, and Tmpfs.
	Path        string   // the file to execute
	Env         []string // all but TMPDIR and the socket directory
	Confined    bool     // it gets neither the host's stdin nor its terminal, and no path that it announces is trusted
	NeedsOwnTmp bool     // it is confined, or audited to be

	HandshakeTimeout time.Duration // after this, a plugin that has printed none is named

	Sandbox  Sandbox // nil unless the plugin is isolated
	Observer Observer
	Reporter Reporter
	Logger   hclog.Logger // is told of each decision
}

// Host is what is known of the process that asks for a plugin.
type Host struct {
	// Pid is 0 if this process is the host. Otherwise the plugin gets a keeper, which does not outlive that pid.
	Pid int
	// Keeper may be one from StartKeeper, which gets ready while the launch is decided and prepared.
	Keeper *Keeper
	Env    []string // with which the host itself was started; nil if that is not known
	// Nested says that a wrapper or a Go host already stands before the plugin.
	Nested bool
	// UsesLauncher says that it has called package launcher, which promises that Wait leaves no plugin running.
	UsesLauncher bool
	// Sockets is the directory that a Go host has made for its own sockets, or "".
	Sockets string
}

// handshakeTimeout ends shortly before hosts give up, at 60 s. It leads only to a warning, as some hosts wait longer.
const handshakeTimeout = 55 * time.Second

// NewSpec returns a Spec that lacks only its parts. The plugin's environment is the command's, without what only shim
// or go-plugin's client may see.
func NewSpec(cmd *exec.Cmd, o options.Options, host Host) *Spec {
	env := environ.Keep(cmd.Env, func(key string) bool {
		return !environ.IsInternal(key) && key != EnclosingVariable
	})
	if len(o.Wrapper) > 0 { // it may call shim, which is not to isolate the plugin again
		env = environ.Without(env, "SHIM_OFFLINE", "SHIM_TMPFS", "SHIM_POLICY", "SHIM_DIR")
	}
	if host.Sockets != "" { // go-plugin deletes that directory with all that is in it
		env = environ.Without(env, hosts.SocketDir)
	}
	return &Spec{Cmd: cmd, Options: o, Host: host, Path: cmd.Path, Env: env, HandshakeTimeout: handshakeTimeout}
}
