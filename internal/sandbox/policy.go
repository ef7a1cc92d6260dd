// Package policy decides what applies to a plugin. Resolve is the only place
// that does. It is given the facts and makes no system calls, and everything else
// carries out its answer.
package sandbox

import (
	"cmp"
	"path/filepath"
	"slices"
	"time"

	"github.com/plugin-shim/plugin-shim/internal/command/settings"
	"github.com/plugin-shim/plugin-shim/internal/launch/hosts"
	"github.com/plugin-shim/plugin-shim/internal/launch/shortdir"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/policy"
	"github.com/plugin-shim/plugin-shim/internal/sys/environ"
	"github.com/plugin-shim/plugin-shim/internal/sys/finding"
)

// Resolve decides on a launch.
func Resolve(c settings.Config, l Launch) Decision {
	d := Decision{
		Caller: l.Caller, Plugin: hosts.Identify(l.Path), File: l.Path, Path: l.Path, Args: l.Args, Env: pluginEnv(c, l),
		Watcher: c.Run.Watcher, Counting: c.Counts(), Log: c.Log, RealDir: l.Dir,
	}
	if len(d.Args) == 0 {
		d.Args = []string{l.Path}
	}
	d.Handshake.None = hosts.IsDescribe(l.Path, l.Args)
	d.matchOffline(c.Offline, l)
	unfiltered := d.Env
	layers, err := d.applyPolicies(c.Policies, l)
	if err != nil {
		d.Refusal = err
		return d
	}
	d.chooseSupervisor(c, l, layers, unfiltered)
	if !c.KeepLogs && !l.OtherHost { // another host may keep every level
		d.Env = append(d.Env, hosts.LogLevels(d.Plugin, hosts.KeptLogLevel(l.Env), d.Env)...)
	}
	d.chooseTmp(c, l)
	d.chooseRelay(c, l)
	d.chooseCommand(c.Wrapper, l)
	d.completeIsolation(c, l)
	return d
}

// pluginEnv returns the environment without shim's internal variables. Isolation
// alone is passed on, so that a run that the plugin starts can't lift it.
func pluginEnv(c settings.Config, l Launch) []string {
	env := environ.Keep(l.Env, func(key string) bool { return !environ.IsInternal(key) })
	if len(c.Wrapper) > 0 { // it may call shim, which is not to isolate the plugin again
		env = environ.Without(env, "SHIM_OFFLINE", "SHIM_TMPFS", "SHIM_POLICY", "SHIM_DIR")
	}
	if l.HostSockets != "" { // go-plugin deletes that directory with all that is in it
		env = environ.Without(env, hosts.SocketDir)
	}
	return append(env, l.Enclosing...)
}

// matchOffline looks at every name that the plugin may go by, since one match
// too many only takes the network away. The command may be a shell or a sandbox
// that starts the plugin.
func (d *Decision) matchOffline(patterns []policy.Pattern, l Launch) {
	paths := append([]string{l.Path, l.RealPath}, l.Files...)
	for _, pattern := range patterns {
		if slices.ContainsFunc(paths, func(path string) bool { return path != "" && pattern.Matches(hosts.Identify(path)) }) {
			d.Matched, d.Offline = append(d.Matched, string(pattern)), true
		}
	}
}

func (d *Decision) chooseTmp(c settings.Config, l Launch) {
	confined := len(d.Confine) > 0 || d.Supervised != nil // an audited plugin gets the TMPDIR that a policy would give it
	hostTmp := environ.Get(l.Env, "TMPDIR")
	_, _, isOwn := shortdir.PrivateBase(hostTmp, d.Plugin.Identity())
	switch {
	case c.Tmpfs && (!l.Nested || !shortdir.IsTmpfs(hostTmp)):
		d.Tmp = Tmpfs
	case shortdir.IsTmpfs(hostTmp) && (d.Offline || confined):
		d.Tmp = Tmpfs // an isolated plugin can't enter another process's tmpfs
	case c.SharedTmp == settings.Yes, c.KeepOrphans:
		d.Tmp = Shared
	case l.Nested && confined && isOwn:
		d.Tmp, d.SocketDir = Shared, hostTmp // the outer wrapper has made it
	case c.SharedTmp == settings.No, confined:
		d.Tmp = Private
	case l.Nested && c.Dir == "":
		d.Tmp = Shared // the outer wrapper has chosen it
	case hosts.ForPacker(l.Env), d.Handshake.None:
		d.Tmp = Shared // Packer's provisioners hand files to each other there
	case c.Run.Self != "" && !c.Isolating() && c.Dir == "" && !shortdir.IsSubstitute(hostTmp):
		d.Tmp = KeepIfUsable
	}
	d.TmpRequest = shortdir.Request{
		TmpDir: hostTmp, RunTmpDir: c.Run.TmpDir, RuntimeDir: environ.Get(l.Env, "XDG_RUNTIME_DIR"), Dir: c.Dir,
		Lasting: c.KeepOrphans, Isolated: d.Isolated(), Group: environ.Get(l.Env, hosts.SocketGroup) != "",
	}
	d.NeedsPrivate = confined || c.Dir != ""
	if !confined { // a confined plugin could not write there
		d.SocketDir = environ.Get(d.Env, hosts.SocketDir)
	}
}

// handshakeTimeout ends shortly before hosts give up, at 60 s. It leads only to a
// warning, as some hosts wait longer.
const handshakeTimeout = 55 * time.Second

// chooseRelay says what the plugin's handshake has to look like, and what the host dials.
func (d *Decision) chooseRelay(c settings.Config, l Launch) {
	d.Handshake.Timeout, d.Handshake.ThreeFields, d.Handshake.BreaksTLS = handshakeTimeout, hosts.ForPacker(d.Env), hosts.BreaksTLS(d.Env)
	d.FileOnly = d.Offline || slices.ContainsFunc(d.Rules, func(r policy.Rule) bool { return r.HasConnect })
	if hosts.ForGoPlugin(d.Env) {
		d.Handshake.Core, d.Handshake.Versions = "1", environ.Get(d.Env, hosts.Versions)
	}
	// An outer wrapper relays already, perhaps from another network namespace.
	direct := c.Transport == settings.Direct || c.Transport == "" && l.Nested
	switch {
	case direct, d.Handshake.None:
	case c.Transport == settings.Path:
		d.Transports = []string{settings.Path}
	default:
		d.Transports = []string{settings.Abstract, settings.Path}
		d.HoldName = d.Watcher == "" && hosts.StartedAsPlugin(d.Env)
	}
	d.InPlace = c.KeepOrphans || l.Nested && direct && !d.Isolated() && d.Tmp == Shared
	if d.InPlace && d.Isolated() {
		d.Refusal = &finding.Finding{Kind: finding.ErrNotIsolated, Cause: "a plugin that outlives its host can't be isolated"}
	}
}

// completeIsolation adds what follows from the other choices.
func (d *Decision) completeIsolation(c settings.Config, l Launch) {
	var sockets []string
	switch {
	case l.HostSockets != "":
		sockets = []string{l.HostSockets}
	case !hosts.DialsHost(l.Path, l.Env):
	case l.Nested: // its TMPDIR is the outer wrapper's choice, not the host's
		sockets = []string{cmp.Or(c.Run.TmpDir, "/tmp")}
	default:
		sockets = []string{cmp.Or(d.TmpRequest.TmpDir, c.Run.TmpDir, "/tmp")}
	}
	if d.Supervised != nil {
		d.Supervised.HostDir = cmp.Or(sockets...)
	}
	if len(d.Confine) == 0 {
		return
	}
	for i := range d.Confine {
		d.Confine[i].Sockets, d.Confine[i].NoResolver = sockets, d.Offline
	}
	// Through the host's stdin, it could read what is piped in, or type into the terminal.
	d.OwnStdio = true
	d.SeesParent = d.Host != 0 && d.Tmp != Tmpfs // Landlock on the keeper would forbid the mount
}

// chooseCommand puts the wrapper before the plugin, and finds out which file a
// failure should be blamed on.
func (d *Decision) chooseCommand(wrapper []string, l Launch) {
	if i := slices.IndexFunc(l.Files, func(file string) bool { return hosts.Identify(file).HasUsualName() }); i >= 0 && !d.Plugin.HasUsualName() {
		d.File, d.Through = l.Files[i], d.Plugin.File
	}
	own := []string{d.Path}
	if len(wrapper) > 0 && !d.Handshake.None {
		plugin := environ.AsPath(d.Path)
		d.Path, d.Args, d.Through = wrapper[0], slices.Concat(wrapper, []string{plugin}, d.Args[1:]), filepath.Base(wrapper[0])
		own = append(own, wrapper[0])
	}
	for i := range d.Confine {
		d.Confine[i].Programs = own
	}
	if d.Supervised != nil {
		d.Supervised.Programs = own
	}
}
