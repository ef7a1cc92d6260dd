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

	// isAlone says that no keeper or watcher holds the private directory too.
	isAlone bool

	// unusable says why no directory was found. The plugin starts all the same,
	// as it may not need one; this is the cause if it fails.
	unusable error

	mu       sync.Mutex // keeps restoreTmp from making a released directory again
	name     *shortdir.Name
	released bool
}

func (p *Life) prepareTempDirs() error {
	t, req, log := &tempDirs{isAlone: p.spec.Host.Pid == 0}, p.spec.TmpRequest(), p.spec.Logger
	p.tmp = t
	kind, socketDir := p.spec.Tmp(), p.spec.SocketDir()
	if kind == Tmpfs {
		return nil // made inside the namespace
	}
	if socketDir != "" {
		if err := shortdir.Check(socketDir, shortdir.MaxLen); err != nil {
			log.Info("ignoring "+hosts.SocketDir, "reason", err)
		} else {
			t.sockets = socketDir
		}
	}
	if kind == KeepIfUsable {
		given := cmp.Or(req.TmpDir, "/tmp")
		if err := shortdir.Check(given, shortdir.MaxLenWithoutPacker); err == nil {
			t.shared, req.TmpDir = shortdir.TrimSlash(given), given
			log.Debug("leaving TMPDIR as it is", "path", given)
		}
	}

	// Even beside a shared TMPDIR, sockets go to a private directory, which is swept.
	sharing := kind == Shared || t.shared != ""
	if !sharing || t.sockets == "" {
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
	var used *shortdir.Name
	switch {
	case t.shared != "":
		t.unusable = nil
	case !sharing && t.private != nil:
		used, t.env = t.private.Base, []string{"TMPDIR=" + t.private.Path}
	default: // without a private directory, as on a full disk, TMPDIR itself may do
		req.Dir, req.Spare = "", req.Dir
		t.name, t.unusable = shortdir.Find(req)
		if t.unusable == nil {
			used, t.shared, t.env = t.name, t.name.Path, []string{"TMPDIR=" + t.name.Value()}
			log.Debug("sharing the host's directory", "path", t.shared, "choice", t.name.Choice, "skipped", t.name.Skipped)
		}
	}
	if used != nil && used.Moved() != nil {
		p.spec.Reporter.Warn(used.Moved())
	}
	t.sockets = cmp.Or(t.sockets, t.shared)
	if t.sockets != "" {
		t.env = append(t.env, hosts.SocketDir+"="+t.sockets)
	}
	return nil
}

// restoreTmp gives a plugin its directory back before it works on a request, in
// case a provisioner or a cleaner has emptied TMPDIR.
func (p *Life) restoreTmp() {
	t := p.tmp
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.private == nil || t.released {
		return
	}
	if remade := t.private.Restore(); remade {
		p.spec.Reporter.Hold(t.private.Lock.Path, t.private.Lock.FD)
	}
}

func (t *tempDirs) release() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.released = true
	if t.private != nil {
		if t.isAlone { // a child that a Go host is starting has a copy of the lock, which would keep the directory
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
