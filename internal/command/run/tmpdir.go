package run

import (
	"os"
	"syscall"

	"github.com/plugin-shim/plugin-shim/internal/command/settings"
	"github.com/plugin-shim/plugin-shim/internal/launch/hosts"
	"github.com/plugin-shim/plugin-shim/internal/launch/shortdir"
	"github.com/plugin-shim/plugin-shim/internal/sys/paths"
)

// hostTmpDir returns nil if there is no usable directory. The host may not need
// one, so that is no reason to keep it from running.
func hostTmpDir(c *settings.Config, host hosts.Program) (*shortdir.Name, error) {
	req := shortdir.FromEnv()
	req.Isolated = c.Isolating()
	if c.Dir != "" {
		inDir := req
		inDir.Dir = c.Dir
		name, err := shortdir.Find(inDir)
		if err != nil {
			return nil, err
		}
		name.Close()
	}
	if req.TmpDir != "" && len(req.TmpDir) < syscall.PathMax {
		// A job may be about to make it. Its files then belong there, not elsewhere.
		_ = os.MkdirAll(req.TmpDir, 0o700)
		c.Run.TmpDir, _ = paths.RealPath(req.TmpDir)
	}
	req.Spare, req.Group = c.Dir, os.Getenv(hosts.SocketGroup) != ""
	name, err := shortdir.Find(req)
	if err == nil && len(req.Wanted()) > shortdir.MaxLen && !hosts.MayBePacker(host) {
		if unfit := shortdir.Check(req.Wanted(), shortdir.MaxLenWithoutPacker); unfit == nil {
			// It works without shim. The alias was made all the same, as a saved plan may name it.
			name.Close()
			name = &shortdir.Name{Path: req.Wanted(), Choice: shortdir.AsIs}
		}
	}
	if err != nil {
		if !c.Tmpfs {
			warn(c, err)
		}
		return nil, nil
	}
	c.Logger(false).Debug("chose the host's TMPDIR", "path", name.Path, "choice", name.Choice, "skipped", name.Skipped)
	if moved := name.Moved(); moved != nil {
		warn(c, moved)
		c.Run.TmpDir, _ = paths.RealPath(name.Path)
	}
	return name, nil
}
