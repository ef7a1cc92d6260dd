// Package wrap is `shim wrap`: it stands between a host and one plugin.
package wrap

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/command/notice"
	"github.com/plugin-shim/plugin-shim/internal/command/settings"
	"github.com/plugin-shim/plugin-shim/internal/explain/diagnose"
	"github.com/plugin-shim/plugin-shim/internal/launch/handshake"
	"github.com/plugin-shim/plugin-shim/internal/launch/hosts"
	"github.com/plugin-shim/plugin-shim/internal/sandbox"
	"github.com/plugin-shim/plugin-shim/internal/sys/executable"
	"github.com/plugin-shim/plugin-shim/internal/sys/finding"
	"github.com/plugin-shim/plugin-shim/internal/sys/proc"
	"github.com/plugin-shim/plugin-shim/internal/sys/shellwords"
	"github.com/plugin-shim/plugin-shim/launcher"
)

// Main wraps the plugin that argv names, and returns the status to exit with.
func Main(flags []settings.Setting, argv []string) int {
	host, nested := os.Getppid(), sandbox.IsNested()
	// A wrapper above has applied an enclosing run's settings already.
	c, err := settings.Merge(flags, os.Environ(), settings.ForWrap, !nested)
	if err == nil {
		c.Run.Watcher = "" // an enclosing run's watcher does not count this launch
		c.Wrapper, err = shellwords.Split(os.Getenv(settings.WrapperVar))
	}
	if err != nil {
		return NotStarted(err)
	}
	return wrap(host, settings.Message{Config: c, Argv0: argv[0], Nested: nested}, argv)
}

// Redirected is Main for a launch that a watcher has redirected.
func Redirected(argv []string) int {
	host := os.Getppid()
	m, err := settings.Decode(os.Getenv(settings.MessageVar))
	m.Nested = m.Nested || sandbox.IsNested()
	if err == nil && !m.Nested {
		err = m.Config.AddVariables(os.Environ())
	}
	if err != nil {
		return NotStarted(err)
	}
	return wrap(host, m, argv)
}

func wrap(host int, m settings.Message, argv []string) int {
	go proc.InitReaps() // the keeper's plan needs that, and it can be read meanwhile
	c := m.Config
	path, err := executable.LookUp(argv[0], nil)
	if err != nil {
		return NotStarted(err)
	}
	cmd := &exec.Cmd{Path: path, Args: append([]string{m.Argv0}, argv[1:]...), Env: os.Environ(), Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr}
	self, _ := proc.Self()
	facts := sandbox.Gather(c, cmd)
	facts.Nested, facts.OtherHost = m.Nested, m.OtherHost
	if c.Confines() {
		facts.HostEnv = proc.Environment(host)
	}
	facts.Caller = sandbox.Caller{Shim: cmp.Or(c.Run.Self, self), Host: cmp.Or(host, -1), Number: m.Launch}
	d := sandbox.Resolve(c, facts)
	opts := launcher.Options{Decision: &d, Dedicated: true, Logger: c.Logger(true)}
	fail := NotStarted
	if d.Handshake.None {
		fail = func(err error) int { return noDescription(c, err) }
	}
	if d.InPlace {
		return fail(launcher.Exec(cmd, opts))
	}

	nextSignal, err := catchSignals()
	if err != nil {
		return fail(err)
	}
	plugin, err := launcher.Start(cmd, opts)
	if err != nil {
		return fail(err)
	}
	// While the plugin starts up, there is time to make this process smaller.
	runtime.GOMAXPROCS(min(runtime.GOMAXPROCS(0), 2))
	go endWithHost(plugin)
	go forward(nextSignal, plugin, host)
	status, err := plugin.Wait()
	switch {
	case err == nil:
	case d.Handshake.None:
		fail(err)
	case errors.Is(err, launcher.ErrDenied) && d.Supervised.Watcher == "":
		fmt.Fprint(os.Stderr, "fatal error: "+handshake.Failure(err)) // Terraform shows a plugin's stderr from these words on
		tellHost(err)
	case errors.Is(err, unix.EPIPE):
		fmt.Fprint(os.Stderr, finding.Render(err)) // stdout is what failed
	default:
		tellHost(err)
	}
	return status
}

// noDescription is NotStarted for Packer's describe, whose output Packer throws away.
func noDescription(c settings.Config, why error) int {
	if warning := diagnose.NoDescription(why); c.Warns() {
		if err := notice.Send(c.Run.Watcher, notice.Notice{Text: finding.Warning(warning), Once: true}); err != nil {
			c.Logger(true).Warn(warning.Error())
		}
	}
	_, _, status := finding.Split(why)
	return status
}

// StartedByHost reports whether a host is waiting for our handshake.
func StartedByHost() bool { return hosts.StartedAsPlugin(os.Environ()) }

// NotStarted reports why there is no plugin, and returns the status to exit with.
func NotStarted(err error) int {
	fmt.Fprint(os.Stderr, finding.Render(err))
	stdout, _ := os.Stdout.Stat()
	if stderr, _ := os.Stderr.Stat(); !os.SameFile(stdout, stderr) {
		tellHost(err)
	}
	_, _, status := finding.Split(err)
	return status
}

// tellHost prints a failure where the handshake belongs.
func tellHost(err error) {
	_, _ = os.Stdout.WriteString(handshake.Failure(err))
	// A host kills us once it has the line. If we exit first, go-plugin before
	// 1.5 may report only that.
	if StartedByHost() && isPipe(1) {
		const patience = 250 // milliseconds
		for err := error(unix.EINTR); errors.Is(err, unix.EINTR); {
			_, err = unix.Poll([]unix.PollFd{{Fd: 1}}, patience)
		}
	}
}
