package settings

import (
	"cmp"
	"reflect"
	"slices"

	"github.com/plugin-shim/plugin-shim/internal/launch/options"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/policy"
	"github.com/plugin-shim/plugin-shim/internal/sys/environ"
)

// This file is how settings from several places combine. Isolation always adds up, since nothing below a run may
// lift it. For the rest, a process's own settings beat those of an enclosing run, and a run's beat those that a script
// or a wrapper sets below it.

// InheritFrom takes from an enclosing run what c was not given.
func (c *Config) InheritFrom(outer Config, scope options.Scope) error {
	c.addUpIsolation(outer, *c)
	c.Outer = Outer{
		Run: outer.Run, Patterns: len(outer.Offline), Policies: len(outer.Policies),
		Counting: outer.Counts(), ListsDenials: outer.Supervises(),
	}
	c.Run.Watcher, c.Run.Auditor = outer.Run.Watcher, outer.Run.Auditor
	c.Run.PrintsData = c.Run.PrintsData || outer.Run.PrintsData
	return c.Fill(outer.Options, scope)
}

// AddVariables adds to a run's settings what a script between the run and its host has set in env.
func (c *Config) AddVariables(env []string) error {
	err := c.addWeaker(nil, env)
	return asMisuse(cmp.Or(err, c.Check()))
}

// Absorb replaces a wrapper that is `shim wrap FLAGS COMMAND...`. The flags set
// what this run was not given, and the command, if there is one, becomes the wrapper.
func (c *Config) Absorb(flags []options.Setting, command []string) error {
	wrapper := options.Setting{Name: "wrapper", Value: environ.QuoteWords(command)}
	rest, err := options.Load([]options.Setting{wrapper}, nil, options.ForRun)
	c.Follow, c.Wrapper = true, rest.Wrapper
	return cmp.Or(c.addWeaker(flags, nil), err)
}

// addWeaker adds settings of wrap that yield to c's own.
func (c *Config) addWeaker(flags []options.Setting, env []string) error {
	weaker, err := Load(flags, env, options.ForWrap)
	if err != nil {
		return err
	}
	c.addUpIsolation(*c, weaker)
	return c.Fill(weaker.Options, func(f options.Flag) bool { return f.Get(&c.Options) == "" })
}

// addUpIsolation gives c the isolation of both, with outer's first in each list.
func (c *Config) addUpIsolation(outer, inner Config) {
	c.Tmpfs = outer.Tmpfs || inner.Tmpfs
	c.Offline = union(outer.Offline, inner.Offline)
	c.Policies = union(outer.Policies, inner.Policies)
}

func union[T string | policy.Policy](first, second []T) []T {
	all := slices.Clone(first)
	for _, item := range second {
		if !slices.ContainsFunc(all, func(other T) bool { return reflect.DeepEqual(item, other) }) {
			all = append(all, item)
		}
	}
	return all
}
