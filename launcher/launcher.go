// Package launcher runs one plugin's life: it gives the plugin a short private
// TMPDIR, starts it, rewrites its handshake, relays its socket, and cleans up.
//
// If your host uses go-plugin, start with package goplugin, which needs one call.
// Otherwise call [Start] in place of [exec.Cmd.Start], read the handshake from
// the command's Stdout, and end with [Plugin.Stop] and [Plugin.Wait].
//
// This package links no sandbox. A plugin that is to be isolated, by [Options] or by a `shim run` around this
// program, is started through the shim binary.
//
// To follow a launch, read life.go. parts.go has the interfaces through which `shim wrap` adds its features.
package launcher

import (
	"cmp"
	"errors"
	"os"
	"os/exec"
	"syscall"
)

// Plugin is a running plugin. Its methods may be called from any goroutine.
//
//	starting ── prints its handshake ──▶ serving
//	   │                                    │ exits, or is stopped
//	   │ exits, or is stopped               ▼
//	   └────────────────────────────────▶ draining ── the host has read all ──▶ ended
//
// Wait returns in the last state, with an error if the plugin never served.
// Signal(SIGKILL) cuts draining short.
//
// Keep the Plugin for as long as the host may dial its address. Until it is
// collected, no other user can take that name.
type Plugin struct{ running running }

// running is a plugin whose life runs in this process (life), or in `shim wrap` (wrapped).
type running interface {
	pid() int
	signal(sig syscall.Signal)
	stop(hostGone bool)
	wait() (status int, err error)
	denials() []Denial
}

// Start launches the plugin that cmd describes; cmd itself is only read. Its
// Stdin must be nil or an *os.File.
//
// cmd.Stdout receives the rewritten handshake and whatever follows it.
// cmd.Stderr receives the plugin's stderr, and what it printed to stdout before
// the handshake. The plugin is killed if this process dies.
func Start(cmd *exec.Cmd, opts Options) (*Plugin, error) {
	if _, isFile := cmd.Stdin.(*os.File); !isFile && cmd.Stdin != nil {
		return nil, errors.New("a plugin's stdin must be a file")
	}
	if err := cmp.Or(cmd.Err, opts.check()); err != nil {
		return nil, err
	}
	if opts.needsShim() {
		return startWrapped(cmd, opts)
	}
	spec := opts.plan(cmd, false)
	return Launch(cmd, spec, opts.parts(spec, cmd.Dir))
}

// Exec replaces this process with the plugin, for hosts that let a plugin
// outlive them and reattach by its pid. The plugin gets TMPDIR, or opts.Dir,
// under a short name that lasts, and no relay. It can't be isolated. Of cmd,
// only Path, Args and Env count. Exec returns only on failure.
func Exec(cmd *exec.Cmd, opts Options) error {
	if err := cmp.Or(cmd.Err, opts.check()); err != nil {
		return err
	}
	if opts.needsShim() {
		return public(errOutlives())
	}
	spec := opts.plan(cmd, true)
	return LaunchInPlace(spec, opts.parts(spec, ""))
}

// Pid is the plugin's process id.
func (p *Plugin) Pid() int { return p.running.pid() }

// Wait returns once the plugin has ended, its output is delivered and its
// directory is cleaned. The status is the plugin's, or 128+n for a signal. The
// error says why the plugin never came to serve, or why shim had to end it.
func (p *Plugin) Wait() (status int, err error) {
	status, err = p.running.wait()
	return status, public(err)
}

// Signal sends sig to the plugin. If the plugin then dies of it, that is not
// reported as a crash. Once the plugin has exited, TERM, HUP, QUIT and KILL end the
// wait for the host to read its last bytes.
func (p *Plugin) Signal(sig syscall.Signal) { p.running.signal(sig) }

// Stop ends the plugin: TERM now, and KILL if it still runs two seconds later.
// It does not wait.
func (p *Plugin) Stop() { p.running.stop(false) }

// HostGone is Stop for a plugin whose host has died. One that serves gets a second
// to cancel its work first.
func (p *Plugin) HostGone() { p.running.stop(true) }

// Denial is something that a policy kept from a plugin.
type Denial struct {
	// Kind is "read", "write", "connect" or "variable". It is "unknown" if shim could not see what the plugin did.
	// After 100 different denials, one of the kind "cut" counts the rest.
	Kind  string
	What  string // an absolute path without links, a destination, or a variable's name
	Count int
	Line  string // the line of a policy that would allow it
}

// Denials returns what the plugin has been denied so far. The list is complete once Wait has returned.
func (p *Plugin) Denials() []Denial { return p.running.denials() }
