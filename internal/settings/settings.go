// Package settings is the one table of shim's flags and their variables.
package settings

import (
	"errors"
	"fmt"
	"strings"

	"github.com/hashicorp/go-hclog"

	"github.com/plugin-shim/plugin-shim/internal/environ"
	"github.com/plugin-shim/plugin-shim/launcher"
)

// Variables by which shim's own processes speak to each other. They are no
// interface, and no plugin inherits them from `shim wrap`.
const (
	NoticeVar  = "SHIM_INTERNAL_NOTICE"  // where the watcher takes notices
	Argv0Var   = "SHIM_INTERNAL_ARGV0"   // the argv[0] that the host chose
	WrapperVar = "SHIM_INTERNAL_WRAPPER" // a wrapper to run inside the isolation
)

// IsolationVar repeats a run's isolation for the runs and Go hosts below it,
// whose own flags would beat the ordinary variables.
const IsolationVar = "SHIM_INTERNAL_ISOLATION"

// Settings are the flags and variables, checked and made independent of the
// working directory.
type Settings struct {
	Wrapper     []string // an absolute path and arguments
	Hosts       []string // lower-case file names
	NoWrap      bool
	Transport   launcher.Transport
	Dir         string
	SharedTmp   bool
	Offline     []string
	Tmpfs       bool
	KeepOrphans bool
	Log         hclog.Level

	given map[string]string // by flag name, as they would be written again
}

// Flag is one setting.
type Flag struct {
	Name, Env string
	Value     string // its placeholder in the help; "" for a switch
	RunOnly   bool
	Help      string
	set       func(s *Settings, value string) (clean string, err error)
}

// Flags lists every setting.
var Flags = []Flag{
	{"wrapper", "TF_PLUGIN_WRAPPER", "CMD", true, "put CMD, not shim, before each plugin (words, no shell)", setWrapper},
	{"host", "SHIM_HOST", "NAME,...", true, "more programs to treat as hosts", setHosts},
	{"no-wrap", "SHIM_NO_WRAP", "", true, "only give the host a usable TMPDIR", toggle(func(s *Settings) *bool { return &s.NoWrap })},
	{"transport", "SHIM_TRANSPORT", "KIND", false, "what the host dials: abstract (default), path or direct", setTransport},
	{"dir", "SHIM_DIR", "DIR", false, "make private directories here instead of in TMPDIR", setDir},
	{"shared-tmp", "SHIM_SHARED_TMP", "", false, "give plugins the host's TMPDIR (Packer's default)", toggle(func(s *Settings) *bool { return &s.SharedTmp })},
	{"offline", "SHIM_OFFLINE", "GLOB,...", false, "give plugins with a matching file name only loopback", setOffline},
	{"tmpfs", "SHIM_TMPFS", "", false, "make a plugin's TMPDIR a tmpfs that ends with it", toggle(func(s *Settings) *bool { return &s.Tmpfs })},
	{"keep-orphans", "SHIM_KEEP_ORPHANS", "", false, "let plugins outlive a host that reattaches by pid", toggle(func(s *Settings) *bool { return &s.KeepOrphans })},
	{"log", "SHIM_LOG", "LEVEL", false, "trace, debug, info, warn (default), error or off", setLog},
}

// Given reports whether the flag of that name, or its variable, was set.
func (s *Settings) Given(name string) bool {
	_, ok := s.given[name]
	return ok
}

// Set takes a value for f. Lists grow; anything else is replaced.
func (s *Settings) Set(f Flag, value string) error {
	clean, err := f.set(s, value)
	if err != nil {
		return err
	}
	if s.given == nil {
		s.given = map[string]string{}
	}
	s.given[f.Name] = clean
	return nil
}

// Fill takes from env what is not yet given, of the flags that wanted accepts.
func (s *Settings) Fill(env []string, wanted func(Flag) bool) error {
	// A flag also beats a variable that contradicts it.
	beaten := map[string]bool{"no-wrap": len(s.Wrapper) > 0 || s.Isolating(), "shared-tmp": s.Tmpfs}
	for _, f := range Flags {
		value := environ.Get(env, f.Env)
		if strings.TrimSpace(value) != "" && !s.Given(f.Name) && !beaten[f.Name] && wanted(f) {
			if err := s.Set(f, value); err != nil {
				return fmt.Errorf("%s: %w", f.Env, err)
			}
		}
	}
	return nil
}

// All wants every flag.
func All(Flag) bool { return true }

// ForWrap wants the flags of `shim wrap`.
func ForWrap(f Flag) bool { return !f.RunOnly }

// Inherit takes the settings of an enclosing run. Its isolation adds to ours,
// as nothing started under it may lift that.
func (s *Settings) Inherit(env []string) error {
	for _, f := range Flags {
		value := environ.Get(env, f.Env)
		if f.Name == "offline" && value != "" || f.Name == "tmpfs" && value == "true" {
			if err := s.Set(f, value); err != nil {
				return err
			}
		}
	}
	return s.Fill(env, All)
}

func isIsolation(f Flag) bool { return f.Name == "offline" || f.Name == "tmpfs" }

// Isolation returns the entry for IsolationVar.
func (s *Settings) Isolation() string {
	return IsolationVar + "=" + strings.Join(s.Environ(isIsolation), "\n")
}

// InheritIsolation adds that of IsolationVar in env.
func (s *Settings) InheritIsolation(env []string) error {
	return s.Inherit(strings.Split(environ.Get(env, IsolationVar), "\n"))
}

// Environ returns the variables that repeat what was given, of the flags that
// wanted accepts.
func (s *Settings) Environ(wanted func(Flag) bool) (env []string) {
	for _, f := range Flags {
		if s.Given(f.Name) && wanted(f) {
			env = append(env, f.Env+"="+s.given[f.Name])
		}
	}
	return env
}

// Isolating reports whether any plugin is to be isolated.
func (s *Settings) Isolating() bool { return s.Tmpfs || len(s.Offline) > 0 }

// Check refuses settings that contradict each other.
func (s *Settings) Check() error {
	switch {
	case s.Isolating() && s.NoWrap:
		return errors.New("--no-wrap leaves nothing to enforce --offline or --tmpfs")
	case s.Isolating() && s.KeepOrphans:
		return errors.New("--keep-orphans can't be combined with --offline or --tmpfs")
	case s.Tmpfs && s.SharedTmp:
		return errors.New("--tmpfs is private, so it can't be combined with --shared-tmp")
	}
	return nil
}

// Options are the settings for a plugin whose environment is env.
func (s *Settings) Options(env []string) launcher.Options {
	// Packer's provisioners hand files to each other in TMPDIR.
	packer := environ.Get(env, environ.PackerMinPort) != "" && !s.Given("shared-tmp") && !s.Tmpfs
	return launcher.Options{Transport: s.Transport, Dir: s.Dir, SharedTmp: s.SharedTmp || packer, Offline: s.Offline, Tmpfs: s.Tmpfs}
}
