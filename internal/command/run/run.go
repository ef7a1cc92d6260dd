// Package run is `shim run`: it gives a host a usable TMPDIR, starts a watcher,
// and becomes the host.
package run

import (
	"errors"
	"fmt"
	"os"
	"syscall"

	"github.com/plugin-shim/plugin-shim/internal/command/settings"
	"github.com/plugin-shim/plugin-shim/internal/command/watch"
	"github.com/plugin-shim/plugin-shim/internal/explain"
	"github.com/plugin-shim/plugin-shim/internal/intercept"
	"github.com/plugin-shim/plugin-shim/internal/launch/hosts"
	"github.com/plugin-shim/plugin-shim/internal/launch/options"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/confine"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/draft"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/policy"
	"github.com/plugin-shim/plugin-shim/internal/sys/environ"
	"github.com/plugin-shim/plugin-shim/internal/sys/executable"
	"github.com/plugin-shim/plugin-shim/internal/sys/finding"
	"github.com/plugin-shim/plugin-shim/internal/sys/proc"
	"github.com/plugin-shim/plugin-shim/internal/sys/sock"
)

// Main runs the host that argv names. It returns only on failure: nothing stays
// between the host and its terminal or its parent.
func Main(flags []options.Setting, argv []string) error {
	path, err := executable.LookUp(argv[0], func(path string) bool { return IsHostName(argv[0]) && IsAnyShim(path) })
	if err != nil {
		return err
	}
	return become(flags, path, argv, os.Environ())
}

func become(flags []options.Setting, path string, argv, env []string) error {
	c, err := Settings(flags)
	if err != nil {
		return err
	}
	c.Run.PrintsData = c.Run.PrintsData || hosts.PrintsData(argv, env)
	if unfit := executable.Unfit(executable.Inspect(path)); unfit != nil {
		return unfit
	}
	if c.NoWrap {
		if len(c.Wrapper) > 0 && !isShim(c.Wrapper[0]) {
			const cause = "TF_PLUGIN_WRAPPER would not be used, because --no-wrap or SHIM_NO_WRAP is set"
			return &finding.Finding{Cause: cause, Remedy: "unset one of them"}
		}
		warnOfReport(&c, "--no-wrap or SHIM_NO_WRAP is set")
	} else if err := takeOver(&c); err != nil {
		return err
	}
	if err := c.Check(); err != nil {
		return err
	}
	// A provider that is running already would escape the isolation.
	if err := policy.CheckReattached(os.Getenv(hosts.ReattachVar), c.Policies, c.Patterns()); err != nil {
		return err
	}
	reportFile, err := prepareOutputs(&c)
	if err != nil {
		return err
	}
	if c.KeepOrphans && !c.NoWrap && c.Reports() {
		warn(&c, errors.New("the report can only count launches, as nothing of shim stays with a plugin under "+
			"--keep-orphans"))
	}
	if c.Confines() {
		if _, err := confine.Version(); err != nil {
			return err
		}
		for _, warning := range draft.ReviewRun(c.Temp(), c.Policies[c.Outer.Policies:], argv) {
			warn(&c, warning)
		}
	}

	host := hosts.ReadProgram(path, path)
	name, err := hostTmpDir(&c, host)
	if err != nil {
		return err
	}
	if name != nil {
		defer name.Close()
		if len(name.Skipped) > 0 {
			env = environ.With(env, "TMPDIR="+name.Value())
		}
	}
	if err := attach(&c, host, argv, reportFile); err != nil {
		return err
	}
	if name != nil {
		name.Inherit()
	}
	// A host that is itself some plugin's child would pass the marks of a plugin
	// on to all that it starts.
	env = c.HostEnv(environ.Without(env, hosts.MinPort, hosts.PackerMinPort, hosts.Versions))
	err = syscall.Exec(path, argv, env)
	return executable.CantStart(executable.Inspect(path), err)
}

// prepareOutputs checks the files that the run will write, and opens the report's.
func prepareOutputs(c *settings.Config) (reportFile *os.File, err error) {
	for _, file := range []*string{&c.Audit, &c.ReportFile} {
		if info, err := os.Stat(*file); err == nil && !info.Mode().IsRegular() {
			continue // it is refused below, by the name that the user gave
		}
		*file, err = policy.Follow(*file, c.Policies...)
		if err != nil {
			return nil, &finding.Finding{
				Cause:  *file + " is not written, as " + err.Error(),
				Remedy: "remove the link, or name a file that no rule can write",
			}
		}
	}
	if c.Audit != "" {
		if err := draft.Check(c.Audit); err != nil {
			return nil, err
		}
	}
	if c.ReportFile == "" {
		return nil, nil
	}
	return explain.CreateReport(c.ReportFile)
}

// takeOver frees this process from an enclosing run's watcher, and inherits its settings.
func takeOver(c *settings.Config) error {
	handover := intercept.TakeOver()
	proc.FindOrigin(handover).Rejoin() // the environment may have been emptied on the way here
	if err := c.Inherit(handover, options.ForRun); err != nil {
		return err
	}
	return CheckWrapper(c)
}

// attach starts a watcher if there is anything to trace.
func attach(c *settings.Config, host hosts.Program, argv []string, reportFile *os.File) error {
	path, kind := host.Path, hosts.Classify(host, c.Hosts)
	strict := c.Strict()
	if c.NoWrap || kind == hosts.Other && !c.Follows() || kind == hosts.Snap && !strict {
		c.Logger(false).Debug("tracing nothing", "path", path)
		if !c.NoWrap {
			warnOfReport(c, "a host from Snap is not traced")
		}
		return nil
	}
	var err error
	switch privilege := executable.Privilege(path); {
	case kind == hosts.Snap:
		err = &finding.Finding{
			Cause: "Snap's front end needs privileges that tracing would take away", Remedy: "install the host in another way",
		}
	case privilege != "" && !strict:
		warn(c, watch.Untraced(path, privilege))
		warnOfReport(c, "nothing is traced")
		return nil
	case privilege != "":
		err = fmt.Errorf("it %s, which tracing would take away", privilege)
	case c.Outer.OtherBuild:
		err = errors.New("the run around this one is of another build of shim")
	default:
		err = startWatcher(c, argv, reportFile)
	}
	if err != nil && strict {
		return fmt.Errorf("%s was not started, as its plugins would escape the wrapper or isolation: %w", argv[0], err)
	} else if err != nil {
		warn(c, fmt.Errorf("going on as --no-wrap: %w", err))
		warnOfReport(c, "nothing is traced")
	}
	return nil
}

func startWatcher(c *settings.Config, argv []string, reportFile *os.File) (err error) {
	traced := *c
	traced.Run.Watcher = sock.AbstractName()
	if c.Audit != "" {
		traced.Run.Auditor = traced.Run.Watcher
	}
	traced.Run.Origin = proc.OwnOrigin(c.Outer.Origin)
	traced.Run.Self, err = proc.Self()
	if err == nil {
		err = watch.Start(&traced, append(argv, os.Getenv("TF_CLI_ARGS"), os.Getenv("TF_CLI_ARGS_plan")), reportFile)
	}
	if err == nil {
		*c = traced
	}
	return err
}

// Probe has a watcher attach to this process, which then has to exit.
func Probe() error { return startWatcher(&settings.Config{}, nil, nil) }

func warn(c *settings.Config, err error) {
	if c.Warns() {
		fmt.Fprint(os.Stderr, finding.Warning(err))
	}
}

func warnOfReport(c *settings.Config, why string) {
	if c.Reports() {
		warn(c, errors.New("there will be no report, as "+why))
	}
}
