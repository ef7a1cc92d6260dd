package launch

import (
	"cmp"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/launch/hosts"
	"github.com/plugin-shim/plugin-shim/internal/launch/shortdir"
	"github.com/plugin-shim/plugin-shim/internal/sys/paths"
)

// tempDirs is where a plugin keeps its files and its sockets.
type tempDirs struct {
	private *shortdir.Private // nil if none is needed, or none could be made
	shared  string            // the host's directory, if the plugin uses that
	sockets string            // "" if nothing was arranged
	env     []string          // entries to set for the plugin

	// unusable says why no directory was found. The plugin starts all the same,
	// as it may not need one; this is the cause if it fails.
	unusable error

	mu       sync.Mutex // keeps restoreTmp from making a released directory again
	name     *shortdir.Name
	released bool
}

// prepareTempDirs gives the plugin a TMPDIR and a directory for its sockets. Both are its private directory, unless it
// shares the host's TMPDIR or the host has chosen a place for sockets.
func (p *Life) prepareTempDirs() error {
	t, req, log := &p.tmp, p.spec.TmpRequest(), p.spec.Logger
	kind := p.spec.Tmp()
	if kind == Tmpfs {
		return nil // made inside the namespace
	}
	if dir := p.spec.SocketDir(); dir != "" {
		if err := shortdir.Check(dir, shortdir.MaxLen); err != nil {
			log.Info("ignoring "+hosts.SocketDir, "reason", err)
		} else {
			t.sockets = dir
		}
	}
	given := cmp.Or(req.TmpDir, "/tmp")
	isKept := kind == KeepIfUsable && shortdir.Check(given, shortdir.MaxLenWithoutPacker) == nil
	if isKept {
		req.TmpDir = given
	}

	// Even beside a shared TMPDIR, sockets go to a private directory, which is swept.
	isShared := kind == Shared || isKept
	if !isShared || t.sockets == "" {
		t.private, t.unusable = shortdir.Make(req, p.spec.Plugin().Identity())
		if t.unusable != nil && (p.spec.NeedsOwnTmp || p.spec.Dir != "") {
			return t.unusable
		}
	}
	if t.private != nil {
		t.sockets = cmp.Or(t.sockets, t.private.Path)
		p.spec.Reporter.Hold(t.private.Lock.Path, t.private.Lock.FD)
		log.Debug("made a private directory", "path", t.private.Path, "choice", t.private.Base.Choice, "skipped",
			t.private.Base.Skipped)
	}

	switch {
	case isKept:
		t.shared, t.unusable = shortdir.TrimSlash(given), nil
		log.Debug("leaving TMPDIR as it is", "path", given)
	case !isShared && t.private != nil:
		t.env = []string{"TMPDIR=" + t.private.Path}
		p.spec.warnIfMoved(t.private.Base)
	default: // without a private directory, as on a full disk, TMPDIR itself may do
		req.Dir, req.Spare = "", req.Dir
		if t.name, t.unusable = shortdir.Find(req); t.unusable == nil {
			t.shared, t.env = t.name.Path, []string{"TMPDIR=" + t.name.Value()}
			log.Debug("sharing the host's directory", "path", t.shared, "choice", t.name.Choice, "skipped", t.name.Skipped)
			p.spec.warnIfMoved(t.name)
		}
	}
	if t.sockets = cmp.Or(t.sockets, t.shared); t.sockets != "" {
		t.env = append(t.env, hosts.SocketDir+"="+t.sockets)
	}
	return nil
}

func (s *Spec) warnIfMoved(name *shortdir.Name) {
	if moved := name.Moved(); moved != nil {
		s.Reporter.Warn(moved)
	}
}

// restoreTmp gives a plugin its directory back before it works on a request, in
// case a provisioner or a cleaner has emptied TMPDIR.
func (p *Life) restoreTmp() {
	t := &p.tmp
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.private == nil || t.released {
		return
	}
	if remade := t.private.Restore(); remade {
		p.spec.Reporter.Hold(t.private.Lock.Path, t.private.Lock.FD)
	}
}

func (p *Life) releaseTmp() {
	t := &p.tmp
	t.mu.Lock()
	defer t.mu.Unlock()
	t.released = true
	if t.private != nil {
		// No keeper or watcher holds it for a Go host. But a child that the host is starting has a copy of the lock.
		if p.spec.Host.Pid == 0 {
			_ = unix.Flock(t.private.Lock.FD, unix.LOCK_UN)
		}
		t.private.Release()
	}
	if t.name != nil {
		t.name.Close()
	}
}

// ownDir returns the real path of the plugin's private directory, or "".
func (p *Life) ownDir() string {
	if p.tmp.private != nil {
		return p.tmp.private.Lock.Path
	}
	base, rest, ok := shortdir.PrivateBase(p.tmp.sockets, p.spec.Plugin().Identity())
	if ok { // an outer wrapper has made it
		base, _ = paths.RealPath(base)
		return base + rest
	}
	return ""
}
