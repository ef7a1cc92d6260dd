//go:build linux

package goplugin

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"reflect"
	"runtime"
	"slices"
	"strings"

	"github.com/hashicorp/go-plugin"
	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/launch"
	"github.com/plugin-shim/plugin-shim/internal/launch/shortdir"
	"github.com/plugin-shim/plugin-shim/internal/sys/environ"
)

// This file is for the two cases in which go-plugin itself has to start `shim wrap`, and for checking settings that
// only the shim binary understands. Such a wrap reads its request from a file, and can't answer.

// throughBinary makes `shim wrap` the command. go-plugin would then check
// shim's checksum, so the plugin's is checked here.
func (c *chosen) throughBinary(cfg *plugin.ClientConfig) error {
	cmd := cfg.Cmd
	if err := verify(cfg.SecureConfig, cmd); err != nil {
		return err
	}
	request, err := c.requestFile(len(cmd.ExtraFiles))
	if err != nil {
		return err
	}
	cmd.Env = append(cmd.Env, environ.Keep(os.Environ(), environ.IsInternal)...) // the host may pass on nothing
	program := append([]string{cmd.Path}, cmd.Args[min(1, len(cmd.Args)):]...)
	cmd.Args = launch.ChannelArgs(c.flags, 3+len(cmd.ExtraFiles), program...)
	cmd.Path, cmd.ExtraFiles, cfg.SecureConfig = c.shim, append(slices.Clip(cmd.ExtraFiles), request), nil
	return nil
}

// shortenBrokerDir gives the host's own sockets a directory, if they don't fit in TMPDIR. go-plugin makes one only for
// a RunnerFunc, but uses whichever it finds in a private field, and removes it in Kill. Without a directory the plugin
// starts all the same, as it may not need the broker.
func shortenBrokerDir(cfg *plugin.ClientConfig, sockets plugin.UnixSocketConfig, req shortdir.Request) {
	field := reflect.ValueOf(&sockets).Elem().FieldByName("socketDir")
	if field.Kind() != reflect.String || shortdir.Check(os.TempDir(), shortdir.MaxLenWithoutPacker) == nil {
		return
	}
	name, err := shortdir.Find(req)
	if err != nil {
		return
	}
	runtime.AddCleanup(&sockets, (*shortdir.Name).Close, name) // an alias in /proc has to last as long as the config
	dir, err := os.MkdirTemp(name.Path, "plugin-dir")
	if err != nil {
		return
	}
	if req.Group {
		_ = os.Chmod(dir, 0o711) // each socket has the group's permissions
	}
	*(*string)(field.Addr().UnsafePointer()), cfg.UnixSocketConfig = dir, &sockets
}

// checkWithShim finds a mistake in a pattern or a policy before any plugin is started.
func (c *chosen) checkWithShim() error {
	request, err := c.requestFile(0)
	if err != nil {
		return err
	}
	defer func() { _ = request.Close() }()
	check := &exec.Cmd{Path: c.shim, Args: launch.ChannelArgs(c.flags, 3), ExtraFiles: []*os.File{request}}
	if said, err := check.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w", strings.Join(strings.Fields(string(said)), " "), err)
	}
	return nil
}

func (c *chosen) requestFile(extraFiles int) (*os.File, error) {
	request, err := launch.NewChannelRequest(c.flags)
	if err != nil {
		return nil, err
	}
	request.ExtraFiles = extraFiles
	fd, err := unix.MemfdCreate("request", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("memfd_create", err)
	}
	file := os.NewFile(uintptr(fd), "request")
	launch.WriteChannel(file, request)
	_, err = file.Seek(0, io.SeekStart)
	return file, err
}
