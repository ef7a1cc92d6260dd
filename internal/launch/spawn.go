package launch

import (
	"cmp"
	"errors"
	"os"
	"syscall"
	"time"

	"github.com/mattn/go-isatty"
	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/launch/hosts"
	"github.com/plugin-shim/plugin-shim/internal/launch/shortdir"
	"github.com/plugin-shim/plugin-shim/internal/sys/environ"
	"github.com/plugin-shim/plugin-shim/internal/sys/executable"
	"github.com/plugin-shim/plugin-shim/internal/sys/finding"
)

// spawn starts the process and connects its output.
func (p *Life) spawn() (err error) {
	cmd := p.spec.Cmd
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
		if stdin, err = os.Open(os.DevNull); err != nil {
			return err
		}
		theirs = append(theirs, stdin)
	}
	var stdout *os.File
	if p.stdout, stdout, err = newPump(p.takeStdout); err != nil {
		return err
	}
	theirs = append(theirs, stdout)
	// Pipe stderr, so that errors can quote it. On a terminal the user sees it anyway.
	stderr, _ := cmd.Stderr.(*os.File)
	if stderr == nil || !isatty.IsTerminal(stderr.Fd()) || p.spec.Confined {
		if p.stderr, stderr, err = newPump(p.takeStderr); err != nil {
			return err
		}
		theirs = append(theirs, stderr)
	}

	attr := &syscall.ProcAttr{Dir: cmd.Dir, Env: environ.With(p.spec.Env, p.tmp.env...)}
	attr.Sys = cmp.Or(cmd.SysProcAttr, &syscall.SysProcAttr{})
	for _, f := range append([]*os.File{stdin, stdout, stderr}, cmd.ExtraFiles...) {
		attr.Files = append(attr.Files, f.Fd())
	}
	p.spec.Logger.Debug("starting the plugin", "path", p.spec.Path, "isolated", p.spec.Sandbox != nil)
	return whileBusy(func() error { return p.startProcess(attr) })
}

// whileBusy waits for an init that is writing the plugin's file.
func whileBusy(start func() error) error {
	const busyTimeout = 2 * time.Second
	for deadline := time.Now().Add(busyTimeout); ; time.Sleep(50 * time.Millisecond) {
		if err := start(); !errors.Is(err, unix.ETXTBSY) || time.Now().After(deadline) {
			return err
		}
	}
}

func (p *Life) startProcess(attr *syscall.ProcAttr) error {
	path, args := p.spec.CommandLine()
	if p.spec.Sandbox == nil {
		if _, err := p.fork(path, args, attr, -1); err != nil {
			return executable.NotExecuted(path, attr.Dir, false, err)
		}
		return nil
	}
	tmpfs, err := p.spec.Sandbox.Start(Command{Path: path, Args: args, Attr: attr, OwnDir: p.ownDir()}, p.fork)
	if err != nil {
		p.abortProcess()
	}
	p.tmp.sockets = cmp.Or(tmpfs, p.tmp.sockets)
	return err
}

// fork is a Fork.
func (p *Life) fork(path string, argv []string, attr *syscall.ProcAttr, ruleset int) (pid int, err error) {
	p.abortProcess()
	var started *process
	if p.spec.Host.Pid != 0 {
		started, err = startBelow(p.spec.Host.Keeper, p.keeperDuties(ruleset), path, argv, attr)
	}
	// A plugin is better off without a keeper than not started, unless the keeper was to limit its signals.
	if p.spec.Host.Pid == 0 || errors.Is(err, errNoKeeper) && ruleset < 0 {
		started, err = startChild(path, argv, attr)
	}
	if err != nil {
		return 0, err
	}
	p.process = started
	return started.Pid, nil
}

// abortProcess kills the process, if there is one, and returns once nothing is left of it.
func (p *Life) abortProcess() {
	if p.process != nil {
		p.process.Signal(unix.SIGKILL)
		<-p.process.Exited
		p.process.keeper.release(false)
		p.process = nil
	}
}

func (p *Life) keeperDuties(ruleset int) keeperDuties {
	k := keeperDuties{
		Host: p.spec.Host.Pid, Pipes: pipesOf(p.stdout, p.stderr), Landlock: ruleset,
		Watcher: -1, HoldName: p.keeperHoldsName(), Listener: int(p.listener.Fd()), // -1 for nil
	}
	if p.spec.Watcher != nil {
		k.Watcher = p.spec.Watcher.FD
	}
	if p.tmp.private != nil {
		k.Dir = &p.tmp.private.Lock
	}
	return k
}

// keeperHoldsName reports whether, after a crash, it is up to the keeper to keep the relay's name from other users.
func (p *Life) keeperHoldsName() bool {
	return p.listener != nil && p.spec.Watcher == nil && hosts.StartedAsPlugin(p.spec.Env)
}

// ErrOutlives refuses to execute an isolated plugin in place.
var ErrOutlives error = &finding.Finding{
	Kind: finding.ErrNotIsolated, Cause: "a plugin that outlives its host can't be isolated",
}

// execInPlace replaces this process with the plugin. It returns only on failure.
func execInPlace(spec *Spec) error {
	if spec.Sandbox != nil {
		return ErrOutlives
	}
	began := time.Now()
	path, args := spec.CommandLine()
	env := spec.Env
	if spec.KeepOrphans {
		name, err := shortdir.Find(spec.TmpRequest())
		if err != nil {
			return err
		}
		defer name.Close()
		name.Inherit()
		spec.warnIfMoved(name)
		env = environ.With(env, "TMPDIR="+name.Value())
		if err := shortdir.Check(spec.SocketDir(), shortdir.MaxLen); err != nil {
			env = environ.With(env, hosts.SocketDir+"="+name.Path)
		}
	}
	spec.Logger.Debug("executing the plugin in place", "path", path)
	spec.Reporter.Record(Usage{Start: time.Since(began)})
	err := whileBusy(func() error { return syscall.Exec(path, args, env) })
	spec.Reporter.Record(Usage{Failed: true})
	return executable.NotExecuted(path, "", false, err)
}
