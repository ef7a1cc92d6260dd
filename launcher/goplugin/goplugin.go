// Package goplugin gives a Go host what `shim run` gives an unmodified one, without
// tracing: short directories for both sides, a relayed socket, a named cause
// for a failed launch, and optional isolation.
//
// Call [Configure] on a ClientConfig just before plugin.NewClient. Errors from
// starting the plugin match those of package launcher.
package goplugin

import (
	"cmp"
	"errors"
	"fmt"
	"os/exec"

	"github.com/hashicorp/go-plugin"

	"github.com/plugin-shim/plugin-shim/internal/launch/shortdir"
)

// socketDirName is the longest name that go-plugin adds to
// UnixSocketConfig.TempDir for the host's own sockets.
const socketDirName = "/plugin-dir4294967295"

// Configure changes cfg, which must have a Cmd, so that the plugin is launched
// through the shim. Call it last, just before plugin.NewClient.
//
// TF_PLUGIN_WRAPPER and the SHIM_ variables of `shim wrap` are honoured, but a
// provider's log levels are left alone. A SecureConfig goes on checking the
// plugin's own file. On an error, cfg is unchanged.
func Configure(cfg *plugin.ClientConfig, options ...Option) error {
	if cfg.Cmd == nil || cfg.RunnerFunc != nil || cfg.Reattach != nil {
		return errors.New("goplugin: the config must have a Cmd, and no RunnerFunc or Reattach")
	}
	c, err := resolve(options)
	if err != nil {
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
