//go:build linux

package goplugin

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"

	"github.com/hashicorp/go-plugin"
	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/launch"
	"github.com/plugin-shim/plugin-shim/internal/sys/environ"
)

// This file is for the two cases in which go-plugin itself has to start `shim wrap`, and for checking settings that
// only the shim binary understands. Such a wrap reads its request from a file, and can't answer.

// throughBinary makes `shim wrap` the command. go-plugin would then check
// shim's checksum, so the plugin's is checked here.
func (c *chosen) throughBinary(cfg *plugin.ClientConfig) error {
	if err := verify(cfg.SecureConfig, cfg.Cmd); err != nil {
		return err
	}
	if err := c.wrap(cfg.Cmd); err != nil {
		return err
	}
	cfg.SecureConfig = nil
	cfg.Cmd.Env = append(cfg.Cmd.Env, environ.Keep(os.Environ(), environ.IsInternal)...) // the host may pass on nothing
	return nil
}

// checkWithShim finds a mistake in a pattern or a policy before any plugin is started.
func (c *chosen) checkWithShim() error {
	check := &exec.Cmd{}
	if err := c.wrap(check); err != nil {
		return err
	}
	defer func() { _ = check.ExtraFiles[0].Close() }()
	if said, err := check.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w", strings.Join(strings.Fields(string(said)), " "), err)
	}
	return nil
}

// wrap puts `shim wrap` before cmd, with its request as the last of the ExtraFiles.
func (c *chosen) wrap(cmd *exec.Cmd) error {
	request, err := launch.NewChannelRequest(cmd, c.flags)
	if err != nil {
		return err
	}
	fd, err := unix.MemfdCreate("request", unix.MFD_CLOEXEC)
	if err != nil {
		return os.NewSyscallError("memfd_create", err)
	}
	file := os.NewFile(uintptr(fd), "request")
	launch.WriteChannel(io.NewOffsetWriter(file, 0), request) // which leaves the file's own offset at the start
	launch.ThroughShim(cmd, c.shim, c.flags, file)
	return nil
}
