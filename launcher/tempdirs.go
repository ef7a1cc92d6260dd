package launcher

import (
	"cmp"
	"time"

	"github.com/plugin-shim/plugin-shim/internal/environ"
	"github.com/plugin-shim/plugin-shim/internal/shortdir"
)

// tempDirs is where a plugin keeps its files and its sockets.
type tempDirs struct {
	private *shortdir.Private // nil if none is needed, or none could be made
	shared  *shortdir.Name    // the host's directory, if the plugin uses that
	sockets string            // "" if nothing was arranged
	env     []string          // entries to set for the plugin

	// unusable says why no directory was found. The plugin starts all the same,
	// as it may not need one; this is the cause if it fails.
	unusable error
}

func prepareTempDirs(env []string, opts *Options, isolated bool) (*tempDirs, error) {
	t := &tempDirs{}
	if opts.Tmpfs {
		return t, nil // made inside the namespace
	}
	req := shortdir.Request{Env: env, Dir: opts.Dir, Isolated: isolated, Group: environ.Get(env, environ.SocketGroup) != ""}
	if dir := environ.Get(env, environ.SocketDir); dir != "" {
		if err := shortdir.Check(dir); err != nil {
			opts.Logger.Info("ignoring "+environ.SocketDir, "reason", err)
		} else {
			t.sockets = dir
		}
	}

	if !opts.SharedTmp || t.sockets == "" {
		if t.private, t.unusable = shortdir.Make(req); t.unusable != nil && opts.Dir != "" {
			return nil, t.unusable
		}
	}
	// Without a private directory, as on a full disk, TMPDIR itself may do.
	if opts.SharedTmp || t.private == nil {
		req.Dir, req.Spare = "", opts.Dir
		t.shared, t.unusable = shortdir.Find(req)
	}

	var tmp string
	if t.private != nil {
		tmp, t.sockets = t.private.Path, cmp.Or(t.sockets, t.private.Path)
		opts.Logger.Debug("made a private directory", "path", tmp, "choice", t.private.Base.Choice, "skipped", t.private.Base.Skipped)
	}
	if t.shared != nil {
		tmp, t.sockets = t.shared.Path, cmp.Or(t.sockets, t.shared.Path)
		opts.Logger.Debug("sharing the host's directory", "path", tmp, "choice", t.shared.Choice, "skipped", t.shared.Skipped)
	}
	if tmp != "" {
		t.env = []string{"TMPDIR=" + tmp, environ.SocketDir + "=" + t.sockets}
	}
	return t, nil
}

// sweepPatience bounds what a sweep may add to a plugin's end.
const sweepPatience = 250 * time.Millisecond

// sweep starts cleaning up after killed launches, and returns a function that
// waits for that.
func (t *tempDirs) sweep() (wait func()) {
	done := background(func() {
		if t.private != nil {
			shortdir.Sweep(t.private.Base.Path)
		}
	})
	return func() { within(sweepPatience, done) }
}

func (t *tempDirs) remove() {
	if t.private != nil {
		t.private.Remove()
	}
	if t.shared != nil {
		t.shared.Close()
	}
}
