package lifecycle

import (
	"cmp"
	"sync"
	"time"

	"github.com/plugin-shim/plugin-shim/internal/hosts"
	"github.com/plugin-shim/plugin-shim/internal/policy"
	"github.com/plugin-shim/plugin-shim/internal/shortdir"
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

	mu       sync.Mutex // keeps a restore from following the release
	name     *shortdir.Name
	released bool
}

func prepareTempDirs(d policy.Decision, opts Options) (*tempDirs, error) {
	t, req := &tempDirs{}, d.TmpRequest
	if d.Tmp == policy.Tmpfs {
		return t, nil // made inside the namespace
	}
	if d.SocketDir != "" {
		if err := shortdir.Check(d.SocketDir, shortdir.MaxLen); err != nil {
			opts.Logger.Info("ignoring "+hosts.SocketDir, "reason", err)
		} else {
			t.sockets = d.SocketDir
		}
	}
	if given := cmp.Or(req.TmpDir, "/tmp"); d.Tmp == policy.KeepIfUsable && shortdir.Check(given, shortdir.MaxLenWithoutPacker) == nil {
		t.shared, req.TmpDir = shortdir.TrimSlash(given), given
		opts.Logger.Debug("leaving TMPDIR as it is", "path", given)
	}

	// Even beside a shared TMPDIR, sockets go to a private directory, which is swept.
	sharing := d.Tmp == policy.Shared || t.shared != ""
	if !sharing || t.sockets == "" {
		if t.private, t.unusable = shortdir.Make(req, d.Plugin.Identity()); t.unusable != nil && (req.Dir != "" || len(d.Confine) > 0) {
			return nil, t.unusable
		}
	}
	var used *shortdir.Name
	if t.private != nil {
		t.sockets = cmp.Or(t.sockets, t.private.Path)
		opts.Logger.Debug("made a private directory", "path", t.private.Path, "choice", t.private.Base.Choice, "skipped", t.private.Base.Skipped)
	}
	switch {
	case t.shared != "":
		t.unusable = nil
	case !sharing && t.private != nil:
		used, t.env = t.private.Base, []string{"TMPDIR=" + t.private.Path}
	default: // without a private directory, as on a full disk, TMPDIR itself may do
		req.Dir, req.Spare = "", req.Dir
		if t.name, t.unusable = shortdir.Find(req); t.unusable == nil {
			used, t.shared, t.env = t.name, t.name.Path, []string{"TMPDIR=" + t.name.Value()}
			opts.Logger.Debug("sharing the host's directory", "path", t.shared, "choice", t.name.Choice, "skipped", t.name.Skipped)
		}
	}
	if used != nil && used.Moved() != nil {
		opts.Warn(used.Moved())
	}
	if t.sockets = cmp.Or(t.sockets, t.shared); t.sockets != "" {
		t.env = append(t.env, hosts.SocketDir+"="+t.sockets)
	}
	return t, nil
}

// restoreTmp gives a plugin its directory back before it works on a request, in
// case a provisioner or a cleaner has emptied TMPDIR.
func (p *Plugin) restoreTmp() {
	t := p.tmp
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.private != nil && !t.released && t.private.Restore() {
		p.account.hold(t.private)
	}
}

// sweepPatience bounds what a sweep may add to a plugin's end.
const sweepPatience = 250 * time.Millisecond

// sweep starts cleaning up after killed launches, and returns a function that
// waits for that.
func (t *tempDirs) sweep() (wait func()) {
	done := background(func() {
		if t.private != nil {
			shortdir.Sweep(t.private.Base.Path, "")
		}
	})
	return func() { within(sweepPatience, done) }
}

func (t *tempDirs) release() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.released = true
	if t.private != nil {
		t.private.Release()
	}
	if t.name != nil {
		t.name.Close()
	}
}
