//go:build linux

package launcher

import (
	"cmp"
	"errors"
	"os"
	"os/exec"
	"syscall"
	"time"

	"github.com/mattn/go-isatty"
	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/launch"
	"github.com/plugin-shim/plugin-shim/internal/launch/child"
	"github.com/plugin-shim/plugin-shim/internal/launch/keeper"
	"github.com/plugin-shim/plugin-shim/internal/launch/plugins"
	"github.com/plugin-shim/plugin-shim/internal/launch/shortdir"
	"github.com/plugin-shim/plugin-shim/internal/sys/environ"
	"github.com/plugin-shim/plugin-shim/internal/sys/executable"
)

// spawn starts the process and connects its output.
func (p *life) spawn(cmd *exec.Cmd) (err error) {
	var theirs []*os.File // the plugin's ends, closed here once it has them
	defer func() {
		for _, f := range theirs {
			_ = f.Close()
		}
		if err != nil {
			p.stdout.close()
			p.stderr.close()
		}
	}()
	stdin, ok := cmd.Stdin.(*os.File)
	// Through the host's stdin, a confined plugin could read what is piped in, or type into the terminal.
	if !ok || p.spec.Confined {
		stdin, err = os.Open(os.DevNull)
		if err != nil {
			return err
		}
		theirs = append(theirs, stdin)
	}
	var stdout *os.File
	p.stdout, stdout, err = newPump(p.takeStdout)
	if err != nil {
		return err
	}
	theirs = append(theirs, stdout)
	// Pipe stderr, so that errors can quote it. On a terminal the user sees it anyway.
	stderr, _ := cmd.Stderr.(*os.File)
	if stderr == nil || !isatty.IsTerminal(stderr.Fd()) || p.spec.Confined {
		p.stderr, stderr, err = newPump(p.takeStderr)
		if err != nil {
			return err
		}
		theirs = append(theirs, stderr)
	}

	attr := &syscall.ProcAttr{Dir: cmd.Dir, Env: environ.With(p.spec.Env, p.tmp.env...)}
	attr.Sys = cmp.Or(cmd.SysProcAttr, &syscall.SysProcAttr{})
	for _, f := range append([]*os.File{stdin, stdout, stderr}, cmd.ExtraFiles...) {
		attr.Files = append(attr.Files, f.Fd())
	}
	p.Logger.Debug("starting the plugin", "path", p.spec.Path, "isolated", p.Sandbox != nil)
	return whileBusy(func() error { return p.startProcess(attr) })
}

func whileBusy(start func() error) error {
	for deadline := time.Now().Add(busyTimeout); ; time.Sleep(50 * time.Millisecond) {
		if err := start(); !errors.Is(err, unix.ETXTBSY) || time.Now().After(deadline) {
			return err
		}
	}
}

func (p *life) startProcess(attr *syscall.ProcAttr) error {
	if p.Sandbox == nil {
		if _, err := p.fork(p.spec.Path, p.spec.Args, attr, -1); err != nil {
			return executable.NotExecuted(p.spec.Path, attr.Dir, false, err)
		}
		return nil
	}
	tmpfs, err := p.Sandbox.Start(launch.Command{Path: p.spec.Path, Args: p.spec.Args, Attr: attr, OwnDir: p.ownDir()},
		p.fork)
	if err != nil {
		p.abortProcess()
	}
	p.tmp.sockets = cmp.Or(tmpfs, p.tmp.sockets)
	return err
}

// fork is a launch.Fork.
func (p *life) fork(path string, argv []string, attr *syscall.ProcAttr, ruleset int) (pid int, err error) {
	p.abortProcess()
	process, err := child.Start(path, argv, attr, p.planKeeper(ruleset))
	if err != nil {
		return 0, err
	}
	p.process = process
	return process.Pid, nil
}

func (p *life) abortProcess() {
	if p.process != nil {
		p.process.Abort()
		p.process = nil
	}
}

// planKeeper returns nil if the plugin is to be a child of this process.
func (p *life) planKeeper(ruleset int) *child.Keeper {
	asked := p.spec.Keeper
	if asked == nil {
		return nil
	}
	duties := keeper.Duties{Host: asked.Host, Pipes: pipesOf(p.stdout, p.stderr), Watcher: asked.Watcher}
	if p.abstract.socket != nil {
		duties.Listener, duties.HoldName = p.abstract.fd, asked.HoldName
	}
	if p.tmp.private != nil {
		duties.Dir = p.tmp.private.Lock
	}
	planned := duties.Plan(asked.Shim)
	planned.Landlock = ruleset
	return planned
}

// execInPlace replaces this process with the plugin. It returns only on failure.
func (p *life) execInPlace() error {
	env := p.spec.Env
	if p.spec.TmpRequest.Lasting {
		name, err := shortdir.Find(p.spec.TmpRequest)
		if err != nil {
			return err
		}
		defer name.Close()
		name.Inherit()
		if moved := name.Moved(); moved != nil {
			p.Reporter.Warn(moved)
		}
		env = environ.With(env, "TMPDIR="+name.Value())
		if err := shortdir.Check(p.spec.SocketDir, shortdir.MaxLen); err != nil {
			env = environ.With(env, plugins.SocketDir+"="+name.Path)
		}
	}
	p.Logger.Debug("executing the plugin in place", "path", p.spec.Path)
	p.Reporter.Record(launch.Usage{Start: time.Since(p.began)})
	err := whileBusy(func() error { return syscall.Exec(p.spec.Path, p.spec.Args, env) })
	p.Reporter.Record(launch.Usage{Failed: true})
	return executable.NotExecuted(p.spec.Path, "", false, err)
}
