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

	"github.com/plugin-shim/plugin-shim/internal/command/notice"
	"github.com/plugin-shim/plugin-shim/internal/explain/diagnose"
	"github.com/plugin-shim/plugin-shim/internal/launch/child"
	"github.com/plugin-shim/plugin-shim/internal/launch/hosts"
	"github.com/plugin-shim/plugin-shim/internal/launch/keeper"
	"github.com/plugin-shim/plugin-shim/internal/launch/shortdir"
	"github.com/plugin-shim/plugin-shim/internal/sandbox"
	"github.com/plugin-shim/plugin-shim/internal/sys/environ"
	"github.com/plugin-shim/plugin-shim/internal/sys/executable"
	"github.com/plugin-shim/plugin-shim/internal/sys/paths"
)

// spawn starts the process and connects its output.
func (p *Plugin) spawn(cmd *exec.Cmd) (err error) {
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
	if !ok && cmd.Stdin != nil {
		return errors.New("a plugin's stdin must be a file")
	}
	if !ok || p.d.OwnStdio {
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
	if stderr == nil || !isatty.IsTerminal(stderr.Fd()) || p.d.OwnStdio {
		p.stderr, stderr, err = newPump(p.takeStderr)
		if err != nil {
			return err
		}
		theirs = append(theirs, stderr)
	}

	attr := &syscall.ProcAttr{Dir: cmd.Dir, Env: environ.With(p.d.Env, p.tmp.env...), Sys: cmp.Or(cmd.SysProcAttr, &syscall.SysProcAttr{})}
	for _, f := range append([]*os.File{stdin, stdout, stderr}, cmd.ExtraFiles...) {
		attr.Files = append(attr.Files, f.Fd())
	}
	p.opts.Logger.Debug("starting the plugin", "path", p.d.Path, "offline", p.d.Offline, "tmpfs", p.d.Tmp == sandbox.Tmpfs, "confined", len(p.d.Confine) > 0)
	if err := whileBusy(func() error { return p.startProcess(attr) }); err != nil {
		return err
	}
	p.witness = diagnose.Follow(diagnose.Plugin{
		File: paths.From(cmd.Dir, p.d.File), Through: p.d.Through, Pid: p.process.Pid, Expected: p.d.Handshake, Tell: p.notify,
	})
	return nil
}

// busyTimeout is how long to wait for an init that is writing the plugin's file.
const busyTimeout = 2 * time.Second

func whileBusy(start func() error) error {
	for deadline := time.Now().Add(busyTimeout); ; time.Sleep(50 * time.Millisecond) {
		if err := start(); !errors.Is(err, unix.ETXTBSY) || time.Now().After(deadline) {
			return err
		}
	}
}

func (p *Plugin) startProcess(attr *syscall.ProcAttr) (err error) {
	if p.d.Isolated() {
		return p.startIsolated(attr)
	}
	p.process, err = child.Start(p.d.Path, p.d.Args, attr, p.planKeeper())
	if err != nil {
		return executable.NotExecuted(p.d.Path, attr.Dir, false, err)
	}
	return nil
}

// planKeeper returns nil if the plugin is to be a child of this process.
func (p *Plugin) planKeeper() *child.Keeper {
	if p.d.Host == 0 {
		return nil
	}
	duties := keeper.Duties{Host: p.d.Host, Pipes: pipesOf(p.stdout, p.stderr), Watcher: p.watcher}
	if p.abstract.socket != nil {
		duties.Listener, duties.HoldName = p.abstract.fd, p.d.HoldName
	}
	if p.tmp.private != nil {
		duties.Dir = p.tmp.private.Lock
	}
	return duties.Plan(p.d.Shim)
}

// execInPlace replaces this process with the plugin. It returns only on failure.
func (p *Plugin) execInPlace() error {
	if p.d.Refusal != nil {
		return p.d.Refusal
	}
	env := p.d.Env
	if p.d.TmpRequest.Lasting {
		name, err := shortdir.Find(p.d.TmpRequest)
		if err != nil {
			return err
		}
		defer name.Close()
		name.Inherit()
		if moved := name.Moved(); moved != nil {
			p.warn(moved)
		}
		env = environ.With(env, "TMPDIR="+name.Value())
		if err := shortdir.Check(p.d.SocketDir, shortdir.MaxLen); err != nil {
			env = environ.With(env, hosts.SocketDir+"="+name.Path)
		}
	}
	p.opts.Logger.Debug("executing the plugin in place", "path", p.d.Path)
	p.record(notice.Usage{Start: time.Since(p.began)})
	err := whileBusy(func() error { return syscall.Exec(p.d.Path, p.d.Args, env) })
	p.record(notice.Usage{Failed: true})
	return executable.NotExecuted(p.d.Path, "", false, err)
}
