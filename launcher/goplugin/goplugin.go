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
	"os"
	"os/exec"
	"slices"
	"strings"

	"github.com/hashicorp/go-plugin"

	"github.com/plugin-shim/plugin-shim/internal/command/settings"
	"github.com/plugin-shim/plugin-shim/internal/launch/shortdir"
	"github.com/plugin-shim/plugin-shim/internal/sandbox"
	"github.com/plugin-shim/plugin-shim/internal/sys/environ"
	"github.com/plugin-shim/plugin-shim/internal/sys/shellwords"
	"github.com/plugin-shim/plugin-shim/launcher"
)

// Option stands for the shim flag of the same name. It beats the variable.
type Option func(*chosen) error

// chosen is what the options ask for. It is part of Option's type, so it has no
// exported field or method.
type chosen struct {
	flags    []settings.Setting
	shim     string
	onDenial func(launcher.Denial)
}

// merged are the options, merged with the variables.
type merged struct {
	settings.Config
	chosen
}

func flag(name, value string) Option {
	return func(c *chosen) error {
		c.flags = append(c.flags, settings.Setting{Name: name, Value: value})
		return nil
	}
}

// Wrapper puts a command before the plugin, in place of TF_PLUGIN_WRAPPER.
// With no words, there is none.
func Wrapper(words ...string) Option { return flag("wrapper", shellwords.Quote(words)) }

// Transport chooses what the host dials.
func Transport(t launcher.Transport) Option { return flag("transport", string(t)) }

// Dir holds the plugin's private directory, instead of TMPDIR.
func Dir(dir string) Option { return flag("dir", dir) }

// SharedTmp gives the plugin the host's TMPDIR, under a short name.
func SharedTmp() Option { return flag("shared-tmp", "true") }

// Offline takes the network from a plugin that matches one of the patterns. It
// needs the shim binary.
func Offline(globs ...string) Option { return flag("offline", strings.Join(globs, ",")) }

// Tmpfs makes the plugin's TMPDIR a tmpfs that ends with it. It needs the shim
// binary.
func Tmpfs() Option { return flag("tmpfs", "true") }

// Policy confines the plugin as a policy file says. It needs the shim binary. A
// process reads each file once.
func Policy(file string) Option { return flag("policy", file) }

// KeepOrphans lets the plugin outlive the host, which can then reattach. It
// needs the shim binary.
func KeepOrphans() Option { return flag("keep-orphans", "true") }

// Shim names the shim binary, which is otherwise looked up on PATH.
func Shim(path string) Option {
	return func(c *chosen) error { c.shim = path; return nil }
}

// OnDenial is told of each different thing that a policy with the key denials or connect
// keeps from the plugin. Without it, those go to the client's log.
func OnDenial(tell func(launcher.Denial)) Option {
	return func(c *chosen) error { c.onDenial = tell; return nil }
}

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

	if c.KeepOrphans {
		return c.throughBinary(cfg)
	}

	sockets := plugin.UnixSocketConfig{}
	if cfg.UnixSocketConfig != nil {
		sockets = *cfg.UnixSocketConfig
	}
	req := shortdir.FromEnv()
	req.TmpDir, req.Spare, req.Reserve = cmp.Or(sockets.TempDir, req.TmpDir), c.Dir, len(socketDirName)
	req.Isolated, req.Group = c.Isolating(), sockets.Group != ""
	name, err := shortdir.Find(req)
	if err != nil && c.Tmpfs {
		return c.throughBinary(cfg) // a RunnerFunc can't do without a directory
	} else if err != nil {
		return fmt.Errorf("goplugin: %w", err)
	}

	sockets.TempDir = name.Path
	l := &launch{merged: c, cmd: cfg.Cmd, secure: cfg.SecureConfig, hostDir: name}
	cfg.Cmd, cfg.SecureConfig, cfg.UnixSocketConfig, cfg.RunnerFunc = nil, nil, &sockets, l.newRunner
	return nil
}

func resolve(options []Option) (*merged, error) {
	c := &merged{}
	for _, option := range options {
		if err := option(&c.chosen); err != nil {
			return nil, err
		}
	}
	var err error
	c.Config, err = settings.Merge(c.flags, os.Environ(), settings.ForGoHost, true)
	c.Run.Watcher = "" // an enclosing run's watcher does not count these launches
	if err == nil && len(c.Wrapper) > 0 {
		_, err = exec.LookPath(c.Wrapper[0])
	}
	if err == nil && (c.Isolating() || c.KeepOrphans || c.Audits()) {
		c.shim, err = sandbox.FindShim(c.Config, c.shim)
		if err != nil {
			err = fmt.Errorf("isolation and KeepOrphans need the shim binary: %w", err)
		}
	}
	return c, err
}

// throughBinary makes `shim wrap` the command. go-plugin would then check
// shim's checksum, so the plugin's is checked here.
func (c *merged) throughBinary(cfg *plugin.ClientConfig) error {
	cmd := cfg.Cmd
	if err := verify(cfg.SecureConfig, cmd); err != nil {
		return err
	}
	own := c.Config
	own.KeepLogs = false // the first release has no such flag
	own.Policies = own.Policies[own.Outer.Policies:]
	if len(own.Policies) > 1 {
		return errors.New("goplugin: only one Policy can be given where no directory is writable")
	}
	cmd.Env = append(cmd.Env, settings.WrapperVar+"="+shellwords.Quote(c.Wrapper), "SHIM_KEEP_LOGS=true")
	cmd.Env = append(cmd.Env, environ.Keep(os.Environ(), settings.IsEnclosingVariable)...) // the host may pass on nothing
	cmd.Path, cmd.Args = c.shim, slices.Concat([]string{"shim", "wrap"}, own.Args(settings.ForWrap), []string{"--", environ.AsPath(cmd.Path)}, cmd.Args[min(1, len(cmd.Args)):])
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
