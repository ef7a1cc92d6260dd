// Package wrap is `shim wrap`: it stands between a host and one plugin. Main, Redirected and ForGoHost are the three
// ways in. Each gathers the settings; Decide then says what applies, and package launcher carries that out.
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
	"github.com/plugin-shim/plugin-shim/internal/sys/environ"
	"github.com/plugin-shim/plugin-shim/internal/sys/proc"
	"github.com/plugin-shim/plugin-shim/internal/sys/programs"
	"github.com/plugin-shim/plugin-shim/internal/sys/wire"
	"github.com/plugin-shim/plugin-shim/launcher"
)

// Main wraps the plugin that argv names, and returns the status to exit with.
func Main(flags []settings.Setting, argv []string) int {
	facts := Facts{Host: os.Getppid(), Nested: launch.IsNested()}
	// A wrapper above has applied an enclosing run's settings already.
	c, err := settings.Merge(flags, os.Environ(), settings.ForWrap, !facts.Nested)
	if err != nil {
		return NotStarted(err)
	}
	c.Run.Watcher = "" // an enclosing run's watcher does not count this launch
	if !facts.Nested && len(c.Policies) > 0 {
		facts.HostEnv = proc.Environment(facts.Host)
	}
	return wrap(&reporter{Config: c}, ownCommand(argv[0], argv), facts)
}

// Redirected is Main for a launch that a watcher has redirected.
func Redirected(argv []string) int {
	facts := Facts{Host: os.Getppid(), Nested: launch.IsNested()}
	m, err := settings.Received(os.Environ())
	if errors.Is(err, wire.ErrOtherBuild) { // shim's file was replaced in mid-run, and nothing depends on a wrapper
		err = syscall.Exec(argv[0], argv, environ.Without(os.Environ(), settings.MessageVar))
	}
	if err == nil && !facts.Nested {
		err = m.Config.AddVariables(os.Environ())
	}
	if err != nil {
		return NotStarted(err)
	}
	facts.OtherHost = m.OtherHost
	if len(m.Config.Policies) > 0 {
		facts.HostEnv = proc.Environment(facts.Host)
	}
	return wrap(&reporter{Config: m.Config, launch: m.Launch}, ownCommand(m.Argv0, argv), facts)
}

// ownCommand returns the command for a plugin that takes this process's place before its host.
func ownCommand(argv0 string, argv []string) *exec.Cmd {
	return &exec.Cmd{
		Path: argv[0], Args: append([]string{argv0}, argv[1:]...), Env: os.Environ(),
		Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr,
	}
}

// wrap sees one plugin through its life, and returns the status to exit with.
func wrap(r *reporter, cmd *exec.Cmd, facts Facts) int {
	go proc.InitReaps() // the keeper's plan needs that, and it can be read meanwhile
	path, err := programs.LookUp(cmd.Path, nil)
	if err != nil {
		return r.notStarted(err)
	}
	cmd.Path, facts.Host = path, cmp.Or(facts.Host, -1)
	l := Decide(r.Config, cmd, facts)
	r.begin(&l)
	if l.Refusal != nil {
		return r.notStarted(l.Refusal)
	}
	parts := l.Parts(r, r.log)
	if l.Spec.InPlace {
		return r.notStarted(launcher.LaunchInPlace(l.Spec, parts))
	}

	nextSignal, err := catchSignals()
	if err != nil {
		return r.notStarted(err)
	}
	plugin, err := launcher.Launch(cmd, l.Spec, parts)
	if err != nil {
		return r.notStarted(err)
	}
	// While the plugin starts up, there is time to make this process smaller.
	runtime.GOMAXPROCS(min(runtime.GOMAXPROCS(0), 2))
	go endWithHost(plugin)
	go forward(nextSignal, plugin, facts.Host)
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
