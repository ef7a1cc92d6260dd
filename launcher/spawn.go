package launcher

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"

	"github.com/mattn/go-isatty"
	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/diagnose"
	"github.com/plugin-shim/plugin-shim/internal/environ"
	"github.com/plugin-shim/plugin-shim/internal/shortdir"
	"github.com/plugin-shim/plugin-shim/netns"
)

// command returns what to execute for cmd, and with which environment.
func command(cmd *exec.Cmd, env, wrapper []string) (path string, argv, newEnv []string) {
	path, argv = cmd.Path, cmd.Args
	if len(argv) == 0 {
		argv = []string{path}
	}
	if len(wrapper) == 0 {
		return path, argv, env
	}
	if !strings.Contains(path, "/") {
		path = "./" + path
	}
	// The wrapper may call shim in turn. That one has nothing left to do, and
	// an abstract socket of its own could be in another network namespace.
	env = environ.Without(env, "SHIM_OFFLINE", "SHIM_TMPFS", "SHIM_DIR")
	env = environ.With(env, "SHIM_TRANSPORT=direct", "SHIM_SHARED_TMP=true")
	return wrapper[0], slices.Concat(wrapper, []string{path}, argv[1:]), env
}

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
	if !ok {
		if cmd.Stdin != nil {
			return errors.New("a plugin's stdin must be a file")
		}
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
	// A plugin's last words can only be had by standing in their way. On a
	// terminal the user has seen them anyway.
	stderr, _ := cmd.Stderr.(*os.File)
	if stderr == nil || !isatty.IsTerminal(stderr.Fd()) {
		if p.stderr, stderr, err = newPump(p.takeStderr); err != nil {
			return err
		}
		theirs = append(theirs, stderr)
	}

	path, argv, env := command(cmd, environ.With(p.env, p.tmp.env...), p.opts.Wrapper)
	attr := &syscall.ProcAttr{Dir: cmd.Dir, Env: env, Sys: &syscall.SysProcAttr{}}
	if cmd.SysProcAttr != nil {
		*attr.Sys = *cmd.SysProcAttr
	}
	for _, f := range append([]*os.File{stdin, stdout, stderr}, cmd.ExtraFiles...) {
		attr.Files = append(attr.Files, f.Fd())
	}
	attr.Sys.Pdeathsig = unix.SIGKILL
	p.process, err = startProcess(func() (int, error) { return p.forkExec(path, argv, attr) })
	if pathErr, ok := errors.AsType[*os.PathError](err); ok && pathErr.Op == "exec" {
		return diagnose.CantStart(diagnose.Inspect(inDir(cmd.Dir, path)), pathErr.Err)
	}
	return err
}

func (p *Plugin) forkExec(path string, argv []string, attr *syscall.ProcAttr) (int, error) {
	p.opts.Logger.Debug("starting the plugin", "path", path, "offline", p.offline, "tmpfs", p.opts.Tmpfs)
	if p.offline || p.opts.Tmpfs {
		started, err := netns.Start(netns.Config{Offline: p.offline, Tmpfs: p.opts.Tmpfs, Helper: p.opts.Helper}, path, argv, attr)
		if err != nil {
			return 0, fmt.Errorf("%s was not started, as it can't be isolated: %w", p.name(), err)
		}
		if p.opts.Tmpfs {
			p.tmp.sockets = started.TmpDir
		}
		return started.Pid, nil
	}
	pid, err := syscall.ForkExec(path, argv, attr)
	if err != nil {
		return 0, &os.PathError{Op: "exec", Path: path, Err: err}
	}
	return pid, nil
}

// Exec replaces this process with the plugin, for hosts that let a plugin
// outlive them and reattach by its pid. The plugin gets TMPDIR, or opts.Dir,
// under a short name that lasts, and no relay. It can't be isolated. Of cmd,
// only Path, Args and Env count. Exec returns only on failure.
func Exec(cmd *exec.Cmd, opts Options) error {
	if err := opts.complete(); err != nil {
		return err
	}
	if opts.Tmpfs || opts.offline(cmd) {
		return errors.New("a plugin that outlives its host can't be isolated")
	}
	env := cmd.Environ()
	name, err := shortdir.Find(shortdir.Request{Env: env, Dir: opts.Dir, Lasting: true})
	if err != nil {
		return err
	}
	defer name.Close()
	name.Inherit()
	env = environ.With(env, "TMPDIR="+name.Path)
	if shortdir.Check(environ.Get(env, environ.SocketDir)) != nil {
		env = environ.With(env, environ.SocketDir+"="+name.Path)
	}
	path, argv, env := command(cmd, env, opts.Wrapper)
	opts.Logger.Debug("executing the plugin in place", "path", path, "tmpdir", name.Path)
	err = syscall.Exec(path, argv, env)
	return diagnose.CantStart(diagnose.Inspect(path), err)
}
