// Package wrap is `shim wrap`: it stands between a host and one plugin. Main, Redirected and ForGoHost gather the
// settings, each from its own source. Decide then makes the launch.Spec, which says all about the launch.
package wrap

import (
	"cmp"
	"errors"
	"os"
	"os/exec"
	"runtime"
	"syscall"

	"github.com/plugin-shim/plugin-shim/internal/command/settings"
	"github.com/plugin-shim/plugin-shim/internal/launch"
	"github.com/plugin-shim/plugin-shim/internal/launch/options"
	"github.com/plugin-shim/plugin-shim/internal/sys/environ"
	"github.com/plugin-shim/plugin-shim/internal/sys/executable"
	"github.com/plugin-shim/plugin-shim/internal/sys/proc"
	"github.com/plugin-shim/plugin-shim/internal/sys/wire"
)

// Main wraps the plugin that argv names, and returns the status to exit with.
func Main(flags []options.Setting, argv []string) int {
	env := os.Environ()
	if launch.IsNested() { // a wrapper above has applied an enclosing run's settings already
		env = environ.Keep(env, func(key string) bool { return !environ.IsInternal(key) })
	}
	c, err := settings.Merge(flags, env, options.ForWrap)
	if err != nil {
		return NotStarted(err)
	}
	c.Run.Watcher = "" // an enclosing run's watcher does not count this launch
	return wrap(&reporter{Config: c}, ownCommand(argv[0], argv), parent(c))
}

// Redirected is Main for a launch that a watcher has redirected.
func Redirected(argv []string) int {
	m, err := settings.Received(os.Environ())
	if errors.Is(err, wire.ErrOtherBuild) { // shim's file was replaced in mid-run, and nothing depends on a wrapper
		err = syscall.Exec(argv[0], argv, environ.Without(os.Environ(), settings.MessageVar))
	}
	if err == nil && !launch.IsNested() {
		err = m.Config.AddVariables(os.Environ())
	}
	if err != nil {
		return NotStarted(err)
	}
	return wrap(&reporter{Config: m.Config, launch: m.Launch}, ownCommand(m.Argv0, argv), parent(m.Config))
}

// parentPid is -1 for a parent outside this pid namespace, as under `docker run`.
func parentPid() int { return cmp.Or(os.Getppid(), -1) }

// parent describes the process that has started this one.
func parent(c settings.Config) launch.Host {
	host := launch.Host{Pid: parentPid(), Nested: launch.IsNested()}
	if len(c.Policies) > 0 && (!host.Nested || c.Run.Watcher != "") {
		host.Env = proc.Environment(host.Pid)
	}
	return host
}

// ownCommand returns the command for a plugin that takes this process's place before its host.
func ownCommand(argv0 string, argv []string) *exec.Cmd {
	return &exec.Cmd{
		Path: argv[0], Args: append([]string{argv0}, argv[1:]...), Env: os.Environ(),
		Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr,
	}
}

// wrap sees one plugin through its life, and returns the status to exit with.
func wrap(r *reporter, cmd *exec.Cmd, host launch.Host) int {
	plugin, err := r.start(cmd, host)
	if err != nil {
		return r.notStarted(err)
	}
	// Each processor may add a thread, which counts against ulimit -u.
	runtime.GOMAXPROCS(min(runtime.GOMAXPROCS(0), 2))
	if r.goHost != nil {
		r.goHost.follow(plugin)
	}
	status, err := plugin.Wait()
	r.line.Close()
	if err != nil {
		r.tellFailure(err)
	}
	return status
}

// start starts the plugin, and ties its life to this process's signals and to the host.
func (r *reporter) start(cmd *exec.Cmd, host launch.Host) (_ *launch.Life, err error) {
	if cmd.Path, err = executable.LookUp(cmd.Path, nil); err != nil {
		return nil, err
	}
	if !host.Nested && !r.KeepOrphans { // or else the plugin may be executed in place
		host.Keeper, _ = launch.StartKeeper() // after a failure, launch.Start tries again and says why
		defer host.Keeper.Discard()
	}
	spec, box, err := Decide(r.Config, cmd, host)
	r.begin(spec, box)
	if err != nil {
		return nil, err
	}
	var signals <-chan os.Signal
	if !spec.InPlace() {
		signals = catchSignals()
	}
	plugin, err := launch.Start(spec)
	if err == nil {
		go endWithHost(plugin)
		go forward(signals, plugin, host.Pid)
	}
	return plugin, err
}
