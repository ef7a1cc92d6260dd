//go:build linux

package goplugin

import (
	"cmp"
	"fmt"
	"os/exec"

	"github.com/hashicorp/go-plugin"

	"github.com/plugin-shim/plugin-shim/internal/launch"
	"github.com/plugin-shim/plugin-shim/internal/launch/shortdir"
)

// socketDirName is the longest name that go-plugin adds to
// UnixSocketConfig.TempDir for the host's own sockets.
const socketDirName = "/plugin-dir4294967295"

// configure is Configure once the settings are known.
func (c *chosen) configure(cfg *plugin.ClientConfig) error {
	if err := c.complete(); err != nil {
		return fmt.Errorf("goplugin: %w", err)
	}
	if c.flags.KeepOrphans { // a RunnerFunc would leave the client's ReattachConfig without a pid
		return c.throughBinary(cfg)
	}

	sockets := plugin.UnixSocketConfig{}
	if cfg.UnixSocketConfig != nil {
		sockets = *cfg.UnixSocketConfig
	}
	req := shortdir.FromEnv()
	req.TmpDir, req.Spare, req.Reserve = cmp.Or(sockets.TempDir, req.TmpDir), c.flags.Dir, len(socketDirName)
	req.Isolated, req.Group = launch.NeedsShim(c.flags), sockets.Group != ""
	name, err := shortdir.Find(req)
	if err != nil && c.flags.Tmpfs {
		return c.throughBinary(cfg) // a RunnerFunc can't do without a directory
	} else if err != nil {
		return fmt.Errorf("goplugin: %w", err)
	}

	sockets.TempDir = name.Path
	l := &launchPlan{chosen: c, cmd: cfg.Cmd, secure: cfg.SecureConfig, hostDir: name}
	cfg.Cmd, cfg.SecureConfig, cfg.UnixSocketConfig, cfg.RunnerFunc = nil, nil, &sockets, l.newRunner
	return nil
}

func verify(secure *plugin.SecureConfig, cmd *exec.Cmd) error {
	if secure == nil || cmd.Err != nil {
		return cmd.Err
	}
	ok, err := secure.Check(cmd.Path)
	if err != nil {
		return fmt.Errorf("error verifying checksum: %w", err)
	} else if !ok {
		return plugin.ErrChecksumsDoNotMatch
	}
	return nil
}

// complete checks what only this system can.
func (c *chosen) complete() (err error) {
	if len(c.flags.Wrapper) > 0 {
		if _, err := exec.LookPath(c.flags.Wrapper[0]); err != nil {
			return err
		}
	}
	if !launch.NeedsShim(c.flags) && !c.flags.KeepOrphans {
		return nil
	}
	if c.shim, err = launch.FindShim(c.shim); err != nil {
		return err
	}
	return c.checkWithShim()
}
