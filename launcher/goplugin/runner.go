//go:build linux

package goplugin

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"sync"
	"syscall"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/go-plugin"
	"github.com/hashicorp/go-plugin/runner"

	"github.com/plugin-shim/plugin-shim/internal/launch"
	"github.com/plugin-shim/plugin-shim/internal/launch/options"
	"github.com/plugin-shim/plugin-shim/internal/launch/shortdir"
	"github.com/plugin-shim/plugin-shim/internal/sys/finding"
	"github.com/plugin-shim/plugin-shim/launcher"
)

// launchPlan is what Configure took out of a ClientConfig.
type launchPlan struct {
	*chosen
	cmd     *exec.Cmd
	secure  *plugin.SecureConfig // go-plugin can't check one together with a RunnerFunc
	hostDir *shortdir.Name       // kept, since an alias in /proc ends when it is collected
	mu      sync.Mutex           // guards cmd.Process
}

// newRunner is a RunnerFunc. spec has the environment that go-plugin wants.
func (l *launchPlan) newRunner(logger hclog.Logger, spec *exec.Cmd, socketDir string) (runner.Runner, error) {
	if err := verify(l.secure, l.cmd); err != nil {
		_ = os.Remove(socketDir) // go-plugin cleans up only after a start
		return nil, err
	}
	r := &pluginRunner{socketDir: socketDir, done: make(chan struct{})}
	r.opts = launcher.Options{
		Transport: launcher.Transport(l.flags.Transport), Dir: l.flags.Dir, SharedTmp: l.flags.SharedTmp == options.On,
		Offline: l.flags.Offline, Tmpfs: l.flags.Tmpfs, Policy: cmp.Or(l.flags.PolicyFiles...), Wrapper: l.flags.Wrapper,
		Helper: l.shim, OnDenial: l.onDenial, Logger: logger.Named("shim"), HostSockets: socketDir,
	}
	if l.flags.Log != hclog.NoLevel {
		r.opts.Logger = hclog.New(&hclog.LoggerOptions{Name: "shim", Level: l.flags.Log})
	}
	if moved := l.hostDir.Moved(); moved != nil {
		r.opts.Logger.Warn(finding.Printable(moved.Error()))
	}
	r.stdout, r.stdoutW = io.Pipe()
	r.stderr, r.stderrW = io.Pipe()
	r.cmd = l.copyCmd()
	r.cmd.Env = slices.Concat(r.cmd.Env, spec.Env)
	r.cmd.Stdin, r.cmd.Stdout, r.cmd.Stderr = spec.Stdin, r.stdoutW, r.stderrW
	return r, nil
}

// copyCmd returns the command for one start, since several clients may share a config. The copy keeps the context.
func (l *launchPlan) copyCmd() *exec.Cmd {
	l.mu.Lock()
	defer l.mu.Unlock()
	cmd := *l.cmd
	if cmd.Cancel != nil && !launch.KillsOnCancel(&cmd) {
		cmd.Cancel = func() error {
			l.mu.Lock()
			defer l.mu.Unlock()
			l.cmd.Process = cmd.Process // the host's function knows only the original
			return l.cmd.Cancel()
		}
	}
	return &cmd
}

// pluginRunner lets go-plugin drive a plugin.
type pluginRunner struct {
	cmd              *exec.Cmd
	opts             launcher.Options
	socketDir        string
	stdout, stderr   *io.PipeReader
	stdoutW, stderrW *io.PipeWriter

	plugin *launcher.Plugin
	done   chan struct{}
}

func (r *pluginRunner) Start(context.Context) (err error) {
	r.plugin, err = launcher.Start(r.cmd, r.opts)
	if err != nil {
		_ = os.Remove(r.socketDir)
		return err
	}
	go func() {
		if _, err := r.plugin.Wait(); err != nil {
			_, _ = io.WriteString(r.stdoutW, launch.FailureLine(err))
		}
		_, _ = r.stdoutW.Close(), r.stderrW.Close()
		close(r.done)
	}()
	return nil
}

func (r *pluginRunner) Wait(ctx context.Context) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-r.done:
	}
	if status, _ := r.plugin.Wait(); status != 0 {
		return fmt.Errorf("exit status %d", status)
	}
	return nil
}

func (r *pluginRunner) Kill(context.Context) error {
	if r.plugin != nil {
		r.plugin.Signal(syscall.SIGKILL)
	}
	return nil
}

func (r *pluginRunner) ID() string {
	if r.plugin == nil {
		return ""
	}
	return strconv.Itoa(r.plugin.Pid())
}

func (r *pluginRunner) Name() string          { return r.cmd.Path }
func (r *pluginRunner) Stdout() io.ReadCloser { return r.stdout }
func (r *pluginRunner) Stderr() io.ReadCloser { return r.stderr }

// Diagnose has nothing to add: the line that go-plugin quotes names the cause.
func (r *pluginRunner) Diagnose(context.Context) string { return "" }

// Each side's directory has the same name for the other, so addresses stand.
func (r *pluginRunner) PluginToHost(network, address string) (string, string, error) {
	return network, address, nil
}

func (r *pluginRunner) HostToPlugin(network, address string) (string, string, error) {
	return network, address, nil
}
