package launcher

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/launch/child"
	"github.com/plugin-shim/plugin-shim/internal/launch/handshake"
	"github.com/plugin-shim/plugin-shim/internal/launch/shortdir"
	"github.com/plugin-shim/plugin-shim/internal/sandbox"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/confine"
	"github.com/plugin-shim/plugin-shim/internal/sys/executable"
	"github.com/plugin-shim/plugin-shim/internal/sys/finding"
	"github.com/plugin-shim/plugin-shim/internal/sys/paths"
	"github.com/plugin-shim/plugin-shim/netns"
)

// This file connects a launch to namespaces and confinement. The rest of the package calls
// startIsolated, checkAddress and checkOwnSocket.

// startIsolated starts the plugin through the helper, and explains a failure.
func (p *Plugin) startIsolated(attr *syscall.ProcAttr) error {
	err := p.isolate(attr)
	if err == nil {
		return nil
	}
	if stopped := p.supervisor.Wait(); errors.Is(stopped, finding.ErrDenied) {
		return stopped
	}
	if refused, ok := errors.AsType[*os.PathError](err); ok && refused.Op == "exec" {
		return executable.NotExecuted(p.d.Path, attr.Dir, len(p.d.Confine) > 0, refused.Err)
	}
	cause, remedy, _ := finding.Split(err)
	return &finding.Finding{
		Kind:  errors.Join(finding.ErrNotIsolated, err),
		Cause: p.name() + " was not started, as it can't be isolated: " + cause, Remedy: remedy,
	}
}

func (p *Plugin) isolate(attr *syscall.ProcAttr) error {
	for _, dir := range p.d.Create {
		if err := confine.Create(paths.InDir(p.d.RealDir, dir)); err != nil {
			return err
		}
	}
	cfg := netns.Config{Helper: p.d.Shim, Offline: p.d.Offline, Tmpfs: p.d.Tmp == sandbox.Tmpfs}
	if len(p.d.Confine) > 0 || p.d.Supervised != nil {
		cfg.Limits = &confine.Limits{Access: slices.Clone(p.d.Confine)}
		if own := p.ownDir(); own != "" && !cfg.Tmpfs { // the helper adds a tmpfs itself
			for i, access := range cfg.Limits.Access {
				cfg.Limits.Access[i].Write = append(slices.Clone(access.Write), own)
			}
		}
	}
	if p.d.Supervised != nil {
		if err := p.startSupervisor(); err != nil {
			return err
		}
		cfg.Supervisor = &p.supervisor.Attachment
		defer func() { _ = unix.Close(cfg.Supervisor.FD) }()
	}
	err := p.startHelper(cfg, attr)
	if errors.Is(err, netns.ErrRefused) && !cfg.Tmpfs { // only a tmpfs can't do without a namespace
		p.opts.Logger.Debug("taking the plugin offline with seccomp, without a loopback", "reason", err)
		cfg.Offline, cfg.Limits = false, cmp.Or(cfg.Limits, &confine.Limits{})
		cfg.Limits.UnixOnly = true
		err = p.startHelper(cfg, attr)
	}
	return err
}

func (p *Plugin) startHelper(cfg netns.Config, attr *syscall.ProcAttr) error {
	keeper := p.planKeeper()
	if p.d.SeesParent {
		keeper.Landlock = confine.SignalScope()
		cfg.Limits.SignalsScoped = keeper.Landlock >= 0
		defer func() { _ = unix.Close(keeper.Landlock) }()
	}
	forkExec := func(path string, argv []string, attr *syscall.ProcAttr) (pid int, err error) {
		p.process, err = child.Start(path, argv, attr, keeper)
		return p.process.Pid, err
	}
	started, err := netns.StartWith(forkExec, cfg, p.d.Path, p.d.Args, attr)
	if err != nil && started.Pid != 0 {
		p.process.Abort()
	}
	p.tmp.sockets = cmp.Or(started.TmpDir, p.tmp.sockets)
	return err
}

// ownDir returns the real path of the plugin's private directory, or "". The Decision
// can't name it, as its place is chosen only when it is made.
func (p *Plugin) ownDir() string {
	if p.d.Tmp == sandbox.Tmpfs {
		return shortdir.TmpfsMountPoint
	} else if p.tmp.private != nil {
		return p.tmp.private.Lock.Path
	}
	if base, rest, ok := shortdir.PrivateBase(p.tmp.sockets, p.d.Plugin.Identity()); ok { // an outer wrapper has made it
		base, _ = paths.RealPath(base)
		return base + rest
	}
	return ""
}

// checkAddress refuses a handshake that would lead the host round the plugin's isolation.
func (p *Plugin) checkAddress(line handshake.Line) error {
	switch {
	case !p.d.FileOnly || line.IsSocketFile():
		return nil
	case p.d.Offline:
		return &finding.Finding{
			Kind:   finding.ErrNoHandshake,
			Cause:  fmt.Sprintf("%s is offline, so its host can't reach the %s address %s that it announced", p.name(), line.Network, line.Address),
			Remedy: "take it out of --offline, or have it listen on a socket file",
		}
	}
	return &finding.Finding{
		Kind:  finding.ErrNoHandshake,
		Cause: fmt.Sprintf("%s has connect in its rule, so it may not send its host to the %s address %s", p.name(), line.Network, line.Address),
	}
}

// checkOwnSocket refuses the socket that a confined plugin has announced, if that lies
// where the plugin can't write. The relay would lead the host to any socket of the user's.
func (p *Plugin) checkOwnSocket(e *endpoint) error {
	if len(p.d.Confine) == 0 {
		return nil
	}
	file, err := os.Readlink(e.pinned())
	if err != nil {
		file, _ = paths.RealPath(e.path)
	}
	isForeign := func(a confine.Access) bool { return !paths.Covers(a.Write, p.d.RealDir, file) }
	if !paths.Contains(p.ownDir(), file) && slices.ContainsFunc(p.d.Confine, isForeign) {
		return &finding.Finding{Kind: finding.ErrNoHandshake, Cause: p.name() + " announced a socket that is not its own: " + cmp.Or(file, e.path)}
	}
	return nil
}
