// Package launcher runs one plugin's life: it gives the plugin a short private
// TMPDIR, starts it, rewrites its handshake, relays its socket, and cleans up.
//
// If your host uses go-plugin, start with package goplugin, which needs one call.
// Otherwise call [Start] in place of [exec.Cmd.Start], read the handshake from
// the command's Stdout, and end with [Plugin.Stop] and [Plugin.Wait].
//
// On systems other than Linux it has only its errors, [Options] and [Denial], for package goplugin's callers.
//
// This package links no sandbox. A plugin that is to be isolated, by [Options] or by a `shim run` around this
// program, is started through the shim binary.
//
// To follow a launch from here, read internal/launch.
package launcher

import "github.com/hashicorp/go-hclog"

// Transport is what a host dials.
type Transport string

// The transports. Where one can't be set up, the next is used.
const (
	Abstract Transport = "abstract" // a relayed abstract socket
	Path     Transport = "path"     // a relayed socket file, for a host in another network namespace
	Direct   Transport = "direct"   // the plugin's own socket
)

// Options say how to launch a plugin. The zero value gives it a private
// directory in TMPDIR and a relayed abstract socket.
type Options struct {
	Transport Transport
	// Dir holds the private directory, instead of TMPDIR.
	Dir string
	// SharedTmp makes the plugin's TMPDIR the host's, under a short name.
	SharedTmp bool
	// Offline holds patterns, as for --offline. A plugin that matches one has no
	// network.
	Offline []string
	// Tmpfs makes the plugin's TMPDIR a tmpfs that ends with it.
	Tmpfs bool
	// Policy is the path of a policy file. A process reads each file once, so that
	// no plugin can loosen it for the next.
	Policy string
	// Helper is the path of the shim binary, which Offline, Tmpfs and Policy need. If it is empty, that is the
	// binary of a `shim run` around this program, or else the shim on PATH.
	Helper string
	// Wrapper is a path and arguments to put before the plugin.
	Wrapper []string
	// Dedicated has no effect.
	//
	// Deprecated: Leave it out.
	Dedicated bool

	// Logger is told of each decision. It may be nil.
	Logger hclog.Logger
	// Notify is told what a user should see though the host won't show it, such
	// as a plugin's death by signal. If it is nil, Logger is told.
	Notify func(error)
	// OnDenial is told of each different denial, as it first happens. If it is nil, Logger is told.
	// It and Notify must not wait for the plugin's end, which is noticed only after they return.
	OnDenial func(Denial)

	// HostSockets is a directory in which the host listens for its plugin, as go-plugin's broker does. A confined
	// plugin may connect to the sockets there. If it is empty, that is the plugin's TMPDIR as the host gives it.
	HostSockets string
}

// Denial is something that a policy kept from a plugin.
type Denial struct {
	// Kind is "read", "write", "connect", "variable", or "call" for a system call that no rule can allow.
	// It is "unknown" if shim could not see what the plugin did.
	// After 100 different denials, one of the kind "cut" counts the rest.
	Kind  string
	What  string // an absolute path without links, a destination, or a variable's name
	Count int
	Line  string // the line of a policy that would allow it
}
