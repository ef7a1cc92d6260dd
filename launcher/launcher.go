// Package launcher runs one plugin's life: it gives the plugin a short private
// TMPDIR, starts it, rewrites its handshake, relays its socket, and cleans up.
//
// If your host uses go-plugin, start with package goplugin, which needs one call.
// Otherwise call [Start] in place of [exec.Cmd.Start], read the handshake from
// the command's Stdout, and end with [Plugin.Stop] and [Plugin.Wait].
//
// Inside `shim run`, that run's isolation applies as well as [Options].
package launcher

import (
	"os/exec"
	"syscall"

	"github.com/plugin-shim/plugin-shim/internal/lifecycle"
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
type Plugin struct{ plugin *lifecycle.Plugin }

// Start launches the plugin that cmd describes; cmd itself is only read. Its
// Stdin must be nil or an *os.File.
//
// cmd.Stdout receives the rewritten handshake and whatever follows it.
// cmd.Stderr receives the plugin's stderr, and what it printed to stdout before
// the handshake. The plugin is killed if this process dies.
func Start(cmd *exec.Cmd, opts Options) (*Plugin, error) {
	decision, settings, err := opts.decide(cmd, false)
	if err != nil {
		return nil, err
	}
	plugin, err := lifecycle.Start(decision, cmd, settings)
	if err != nil {
		return nil, public(err)
	}
	return &Plugin{plugin}, nil
}

// Exec replaces this process with the plugin, for hosts that let a plugin
// outlive them and reattach by its pid. The plugin gets TMPDIR, or opts.Dir,
// under a short name that lasts, and no relay. It can't be isolated. Of cmd,
// only Path, Args and Env count. Exec returns only on failure.
func Exec(cmd *exec.Cmd, opts Options) error {
	decision, settings, err := opts.decide(cmd, true)
	if err != nil {
		return err
	}
	return public(lifecycle.Exec(decision, settings))
}

// Pid is the plugin's process id.
func (p *Plugin) Pid() int { return p.plugin.Pid() }

// Signal sends sig to the plugin. A death by a signal that was asked for is not
// reported. If the plugin has already exited, a signal that would have ended it
// ends the wait for the host to read its last bytes.
func (p *Plugin) Signal(sig syscall.Signal) { p.plugin.Signal(sig) }

// Stop ends the plugin: TERM now, and KILL if it still runs two seconds later.
// It does not wait.
func (p *Plugin) Stop() { p.plugin.Stop() }

// Wait returns once the plugin has ended, its output is delivered and its
// directory is cleaned. The status is the plugin's, or 128+n for a signal. The
// error says why the plugin never came to serve, and is nil if it did.
func (p *Plugin) Wait() (status int, err error) {
	status, err = p.plugin.Wait()
	return status, public(err)
}
