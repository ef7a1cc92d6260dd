//go:build linux

package goplugin

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"

	"github.com/hashicorp/go-plugin"

	"github.com/plugin-shim/plugin-shim/internal/launch"
	"github.com/plugin-shim/plugin-shim/internal/launch/channel"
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
	if c.keepOrphans {
		return c.throughBinary(cfg)
	}

	sockets := plugin.UnixSocketConfig{}
	if cfg.UnixSocketConfig != nil {
		sockets = *cfg.UnixSocketConfig
	}
	req := shortdir.FromEnv()
	req.TmpDir, req.Spare, req.Reserve = cmp.Or(sockets.TempDir, req.TmpDir), c.opts.Dir, len(socketDirName)
	req.Isolated, req.Group = c.isolating(), sockets.Group != ""
	name, err := shortdir.Find(req)
	if err != nil && c.opts.Tmpfs {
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

// complete checks the settings, and makes them independent of the working directory.
func (c *chosen) complete() (err error) {
	if c.opts.Transport != "" {
		if _, err := launch.ParseTransport(string(c.opts.Transport)); err != nil {
			return err
		}
	}
	if len(c.opts.Wrapper) > 0 {
		c.opts.Wrapper = slices.Clone(c.opts.Wrapper)
		c.opts.Wrapper[0], err = exec.LookPath(c.opts.Wrapper[0])
		if err != nil && !errors.Is(err, exec.ErrDot) {
			return err
		}
	}
	files := []*string{&c.opts.Dir, &c.opts.Policy}
	if len(c.opts.Wrapper) > 0 {
		files = append(files, &c.opts.Wrapper[0])
	}
	for _, file := range files {
		if *file == "" {
			continue
		}
		if *file, err = filepath.Abs(*file); err != nil {
			return err
		}
	}
	if !c.isolating() && !c.keepOrphans {
		return nil
	}
	if c.opts.Helper, err = channel.FindShim(c.opts.Helper); err != nil {
		return err
	}
	return c.checkWithShim()
}

// isolating reports whether the plugin may be isolated, by these settings or by a run around this program.
func (c *chosen) isolating() bool {
	return c.asksForIsolation() || os.Getenv(channel.EnclosingVariable) != ""
}
