package main

import (
	"cmp"
	"fmt"
	"os"
	"syscall"

	"github.com/plugin-shim/plugin-shim/internal/diagnose"
	"github.com/plugin-shim/plugin-shim/internal/environ"
	"github.com/plugin-shim/plugin-shim/internal/intercept"
	"github.com/plugin-shim/plugin-shim/internal/settings"
	"github.com/plugin-shim/plugin-shim/internal/shortdir"
)

func runCommand(args []string) error {
	s := &settings.Settings{}
	argv, err := parseFlags(s, args, settings.All)
	if err != nil {
		return err
	}
	if len(argv) == 0 {
		return misuse("run needs a host to run", "for example: shim run -- terraform plan")
	}
	if s.NoWrap && len(s.Wrapper) > 0 {
		return misuse("--no-wrap contradicts --wrapper", "give one of them")
	}
	path, err := lookUp(argv[0], nil)
	if err != nil {
		return err
	}
	return run(s, path, argv, os.Environ())
}

// run becomes the host, and so returns only on failure. Nothing stays between
// the host and its terminal or its parent.
func run(s *settings.Settings, path string, argv, env []string) error {
	if err := complete(s, settings.All); err != nil {
		return err
	}
	if unfit := diagnose.Unfit(diagnose.Inspect(path)); unfit != nil {
		return unfit
	}
	var wrapper []string
	self, selfErr := executable()
	err := s.InheritIsolation(env)
	if err == nil && !s.NoWrap {
		if err = s.Inherit(intercept.TakeOver()); err == nil {
			wrapper, err = customWrapper(s, self)
		}
	}
	if err = cmp.Or(err, s.Check()); err != nil {
		return err
	}
	log := newLogger(s, false)

	// A host that is itself some plugin's child would pass the marks of a plugin
	// on to all that it starts.
	env = environ.Without(env, environ.MinPort, environ.PackerMinPort, environ.Versions)
	env = environ.With(env, s.Environ(settings.All)...)
	if s.Isolating() {
		env = environ.With(env, s.Isolation())
	}
	name, err := hostTmpDir(s, env)
	if err != nil {
		return err
	}
	if name != nil {
		defer name.Close()
		log.Debug("chose the host's TMPDIR", "path", name.Path, "choice", name.Choice, "skipped", name.Skipped)
		if len(name.Skipped) > 0 {
			env = environ.With(env, "TMPDIR="+name.Path)
		}
	}

	if s.NoWrap || !follows(s) && !intercept.Hosts(s.Hosts).Include(path) {
		log.Debug("tracing nothing", "path", path)
	} else {
		if err = selfErr; err == nil {
			err = intercept.Attach(self, env)
		}
		if err != nil && (wrapper != nil || s.Isolating()) {
			return fmt.Errorf("%s was not started, as its plugins would escape the wrapper or isolation: %w", argv[0], err)
		} else if err != nil {
			warn(s, fmt.Errorf("going on as --no-wrap: %w", err))
		}
	}
	if name != nil {
		name.Inherit()
	}
	err = syscall.Exec(path, argv, env)
	return diagnose.CantStart(diagnose.Inspect(path), err)
}

// follows reports whether programs other than hosts are worth tracing.
func follows(s *settings.Settings) bool { return len(s.Wrapper) > 0 || s.Isolating() }

// hostTmpDir returns nil if there is no usable directory. The host may not need
// one, so that is no reason to keep it from running.
func hostTmpDir(s *settings.Settings, env []string) (*shortdir.Name, error) {
	if s.Dir != "" {
		name, err := shortdir.Find(shortdir.Request{Env: env, Dir: s.Dir, Isolated: s.Isolating()})
		if err != nil {
			return nil, err
		}
		name.Close()
	}
	name, err := shortdir.Find(shortdir.Request{
		Env: env, Spare: s.Dir, Isolated: s.Isolating(), Group: environ.Get(env, environ.SocketGroup) != "",
	})
	if err != nil && !s.Tmpfs {
		warn(s, err)
	}
	return name, nil
}
