// Package goplugin gives a Go host what `shim run` gives a stock one, without
// tracing: short directories for both sides, a relayed socket, a named cause
// for a failed launch, and optional isolation.
package goplugin

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"

	"github.com/hashicorp/go-plugin"

	"github.com/plugin-shim/plugin-shim/internal/environ"
	"github.com/plugin-shim/plugin-shim/internal/settings"
	"github.com/plugin-shim/plugin-shim/internal/shortdir"
	"github.com/plugin-shim/plugin-shim/launcher"
)

// Option stands for the shim flag of the same name. It beats the variable.
type Option func(*config) error

type config struct {
	settings.Settings
	shim string
}

func flag(name, value string) Option {
	return func(c *config) error {
		i := slices.IndexFunc(settings.Flags, func(f settings.Flag) bool { return f.Name == name })
		return c.Set(settings.Flags[i], value)
	}
}

// Wrapper puts a command before the plugin, in place of TF_PLUGIN_WRAPPER.
// With no words, there is none.
func Wrapper(words ...string) Option { return flag("wrapper", settings.Quote(words)) }

// Transport chooses what the host dials.
func Transport(t launcher.Transport) Option { return flag("transport", string(t)) }

// Dir holds the plugin's private directory, instead of TMPDIR.
func Dir(dir string) Option { return flag("dir", dir) }

// SharedTmp gives the plugin the host's TMPDIR, under a short name.
func SharedTmp() Option { return flag("shared-tmp", "true") }

// Offline leaves only loopback to a plugin whose file name matches a glob. It
// needs the shim binary.
func Offline(globs ...string) Option { return flag("offline", strings.Join(globs, ",")) }

// Tmpfs makes the plugin's TMPDIR a tmpfs that ends with it. It needs the shim
// binary.
func Tmpfs() Option { return flag("tmpfs", "true") }

// KeepOrphans lets the plugin outlive the host, which can then reattach. It
// needs the shim binary.
func KeepOrphans() Option { return flag("keep-orphans", "true") }

// Shim names the shim binary, which is otherwise looked up on PATH.
func Shim(path string) Option {
	return func(c *config) error { c.shim = path; return nil }
}

// socketDirName is the longest name that go-plugin adds to
// UnixSocketConfig.TempDir for the host's own sockets.
const socketDirName = "/plugin-dir4294967295"

// Configure changes cfg, which must have a Cmd, so that the plugin is launched
// through the shim. Call it last, just before plugin.NewClient.
//
// TF_PLUGIN_WRAPPER and the SHIM_ variables of `shim wrap` are honoured. A
// SecureConfig goes on checking the plugin's own file. On an error, cfg is
// unchanged.
func Configure(cfg *plugin.ClientConfig, options ...Option) error {
	if cfg.Cmd == nil || cfg.RunnerFunc != nil || cfg.Reattach != nil {
		return errors.New("goplugin: the config must have a Cmd, and no RunnerFunc or Reattach")
	}
	c, err := resolve(options)
	if err != nil {
		return fmt.Errorf("goplugin: %w", err)
	}

	if c.KeepOrphans {
		return c.throughBinary(cfg)
	}

	sockets := plugin.UnixSocketConfig{}
	if cfg.UnixSocketConfig != nil {
		sockets = *cfg.UnixSocketConfig
	}
	req := shortdir.Request{Env: os.Environ(), Spare: c.Dir, Reserve: len(socketDirName), Isolated: c.Isolating(), Group: sockets.Group != ""}
	if sockets.TempDir != "" {
		req.Env = environ.With(req.Env, "TMPDIR="+sockets.TempDir)
	}
	name, err := shortdir.Find(req)
	if err != nil && c.Tmpfs {
		return c.throughBinary(cfg) // a RunnerFunc can't do without a directory
	} else if err != nil {
		return fmt.Errorf("goplugin: %w", err)
	}

	sockets.TempDir = name.Path
	l := &launch{config: c, cmd: cfg.Cmd, secure: cfg.SecureConfig, hostDir: name}
	cfg.Cmd, cfg.SecureConfig, cfg.UnixSocketConfig, cfg.RunnerFunc = nil, nil, &sockets, l.newRunner
	return nil
}

func resolve(options []Option) (*config, error) {
	c := &config{shim: "shim"}
	for _, option := range options {
		if err := option(c); err != nil {
			return nil, err
		}
	}
	err := cmp.Or(
		c.Fill(os.Environ(), func(f settings.Flag) bool { return !f.RunOnly || f.Name == "wrapper" }),
		c.InheritIsolation(os.Environ()),
		c.Check(),
	)
	if err == nil && len(c.Wrapper) > 0 {
		_, err = exec.LookPath(c.Wrapper[0])
	}
	if err == nil && (c.Isolating() || c.KeepOrphans) {
		if c.shim, err = exec.LookPath(c.shim); err != nil {
			err = fmt.Errorf("isolation and KeepOrphans need the shim binary: %w", err)
		}
	}
	return c, err
}

// throughBinary makes `shim wrap` the command. go-plugin would then check
// shim's checksum, so the plugin's is checked here.
func (c *config) throughBinary(cfg *plugin.ClientConfig) error {
	cmd := cfg.Cmd
	if err := verify(cfg.SecureConfig, cmd); err != nil {
		return err
	}
	args, given := []string{"shim", "wrap"}, c.Environ(settings.ForWrap)
	for _, f := range settings.Flags {
		if !f.RunOnly && c.Given(f.Name) {
			args = append(args, "--"+f.Name+"="+environ.Get(given, f.Env))
		}
	}
	path := cmd.Path
	if !strings.Contains(path, "/") {
		path = "./" + path
	}
	cmd.Env = append(cmd.Env, settings.WrapperVar+"="+settings.Quote(c.Wrapper))
	cmd.Path, cmd.Args = c.shim, slices.Concat(args, []string{"--", path}, cmd.Args[min(1, len(cmd.Args)):])
	cfg.SecureConfig = nil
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
