package settings

import (
	"cmp"
	"errors"

	"github.com/plugin-shim/plugin-shim/internal/launch"
	"github.com/plugin-shim/plugin-shim/internal/launch/options"
	"github.com/plugin-shim/plugin-shim/internal/sys/environ"
	"github.com/plugin-shim/plugin-shim/internal/sys/wire"
)

// This file is how a run hands its settings to a shim that somebody else starts below it, such as a link below
// Terragrunt. The run leaves them in a variable. Its watcher also gives them to an inner run that asks to be let go.

const (
	enclosingVar = environ.InternalPrefix + "ISOLATION"
	// maxHandover fits both that variable and the buffer of intercept.TakeOver.
	maxHandover = 60 << 10
	tooLarge    = "the enclosing run's settings are over 60 KiB and so too large for a run inside it"
)

// Handover returns the text from which an inner run inherits. If the settings don't fit, it makes that run refuse.
func (c *Config) Handover() string {
	if text := (Message{Config: *c}).Encode(); len(text) <= maxHandover {
		return text
	}
	return guardStart + tooLarge
}

// Enclosing returns the Handover that an enclosing run left in env, or "".
func Enclosing(env []string) string { return environ.Get(env, enclosingVar) }

// Inherit takes the settings of an enclosing run from its Handover, which may be "".
func (c *Config) Inherit(handover string, scope options.Scope) error {
	switch outer, err := decode(handover); {
	case handover == "":
		return nil
	case errors.Is(err, wire.ErrOtherBuild):
		c.Outer.OtherBuild = true
		return nil
	case err != nil:
		return err
	default:
		return c.InheritFrom(outer.Config, scope)
	}
}

// HostEnv returns env for the host of this run: with the Handover, unless there is nothing to hand over.
func (c *Config) HostEnv(env []string) []string {
	stale, fresh := []string{enclosingVar, launch.EnclosingVariable}, []string{}
	for _, f := range options.Flags {
		// An inner run would prefer the user's variable to the Handover, though a flag has beaten it here.
		if environ.Has(env, f.Env) {
			stale = append(stale, f.Env)
			if value := f.Get(&c.Options); value != "" && f.Inherited {
				fresh = append(fresh, f.Env+"="+value)
			}
		}
	}
	if c.Counts() || c.Strict() || len(c.Args(options.ForRun)) > 0 {
		fresh = append(fresh, enclosingVar+"="+c.Handover())
	}
	if c.Strict() {
		fresh = append(fresh, launch.EnclosingVariable+"="+cmp.Or(c.Run.Self, "shim"))
	}
	return append(environ.Without(env, stale...), fresh...)
}

// IsolationOf returns the entries that pass on the isolation of the runs that
// enclose env, and nothing else of them. It returns none if there is no isolation.
func IsolationOf(env []string) []string {
	m, err := decode(Enclosing(env))
	if errors.Is(err, wire.ErrOtherBuild) { // there is no run, or none that plugins depend on
		return nil
	} else if err != nil { // the next reader has to fail too
		return environ.Keep(env, func(key string) bool { return key == enclosingVar || key == launch.EnclosingVariable })
	}
	isolation := Config{Run: Run{Self: m.Config.Run.Self, Origin: m.Config.Run.Origin}}
	isolation.addUpIsolation(m.Config, Config{})
	for i := range isolation.Policies {
		isolation.Policies[i].Anchors.Variables = nil // a policy may withhold them
	}
	return isolation.HostEnv(nil)
}
