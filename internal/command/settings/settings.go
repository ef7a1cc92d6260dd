// Package settings merges shim's flags, its variables, the policy file and the
// settings of an enclosing run into one value. Start with Flags, which has a row for each setting.
package settings

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/hashicorp/go-hclog"

	"github.com/plugin-shim/plugin-shim/internal/launch"
	"github.com/plugin-shim/plugin-shim/internal/launch/plugins"
	"github.com/plugin-shim/plugin-shim/internal/sandbox"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/policy"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/review"
	"github.com/plugin-shim/plugin-shim/internal/sys/environ"
	"github.com/plugin-shim/plugin-shim/internal/sys/finding"
	"github.com/plugin-shim/plugin-shim/internal/sys/proc"
)

// Config is the settings, checked and made independent of the working directory.
type Config struct {
	Wrapper     []string // an absolute path and arguments
	Hosts       []string // lower-case file names
	NoWrap      bool
	Follow      bool
	Transport   launch.Transport
	Dir         string
	SharedTmp   Choice
	KeepOrphans bool
	KeepLogs    bool
	Log         hclog.Level
	Report      bool
	ReportFile  string
	Audit       string `json:",omitempty"` // the file to draft a policy in

	// Isolation. What enclosing runs asked for comes first in each list.
	Offline  []policy.Pattern
	Tmpfs    bool
	Policies []policy.Policy

	Run   Run
	Outer Outer

	given []string // the names of the flags that were set, as such or as variables
}

// Choice is a switch whose default depends on the plugin.
type Choice string

// The values of a Choice that was made.
const (
	Yes Choice = "true"
	No  Choice = "false"
)

// Run is what `shim run` found out or chose, for the processes below it.
type Run struct {
	Self    string      // the path of shim
	Origin  proc.Origin // the file that was there when the run began
	TmpDir  string      // the real path of the TMPDIR that it was given
	Watcher string      // the address at which the watcher takes notices
	// Auditor is the address of the watcher that drafts a policy: this run's or an enclosing one's.
	Auditor string `json:",omitempty"`
	// HandsOverRoot tells an inner run that it replaces the outer run's own
	// process, whose exit the outer watcher then can't see.
	HandsOverRoot bool
	// PrintsData says that the host's output is for a program, which a warning could corrupt.
	PrintsData bool `json:",omitempty"`
	// AfterStop tells an inner run that it is below a Terragrunt in which a unit has been stopped.
	AfterStop bool `json:",omitempty"`
}

// Outer is what is known of the enclosing run, if there is one.
type Outer struct {
	Run
	Patterns, Policies int  // how many of Config.Offline and Config.Policies came from it
	Counting           bool // it, or a run around it, makes a report
	ListsDenials       bool
	OtherBuild         bool // nothing else is known of it
}

// Setting is a flag as it was typed.
type Setting struct{ Name, Value string }

// Scope says which of the flags a command has.
type Scope func(Flag) bool

// The scopes.
var (
	ForRun  Scope = func(Flag) bool { return true }
	ForWrap Scope = func(f Flag) bool { return !f.RunOnly }
	// ForGoHost is what a Go host's plugin inherits from a run, besides isolation.
	ForGoHost Scope = func(f Flag) bool { return f.Name == "wrapper" || f.Name == "log" }
)

// Merge is the settings of a command: Load, then what an enclosing run has left
// in env if inherit is set, and then Check.
func Merge(flags []Setting, env []string, scope Scope, inherit bool) (Config, error) {
	c, err := Load(flags, env, scope)
	if err == nil && inherit {
		err = c.Inherit(Enclosing(env), scope)
	}
	if err == nil {
		err = c.Check()
	}
	return c, asMisuse(err)
}

// AddVariables adds to a run's settings what a script between the run and its host
// has set in env. Isolation adds up; for the rest, the run's own values win.
func (c *Config) AddVariables(env []string) error {
	err := c.addWeaker(nil, env)
	return asMisuse(cmp.Or(err, c.Check()))
}

// addWeaker adds settings of wrap that yield to c's own, except that isolation adds up.
func (c *Config) addWeaker(flags []Setting, env []string) error {
	weaker, err := Load(flags, env, ForWrap)
	if err != nil {
		return err
	}
	c.addUpIsolation(*c, weaker)
	return c.fill(weaker, func(f Flag) bool { return f.get(c) == "" })
}

func asMisuse(err error) error {
	if explained := errors.As(err, new(*finding.Finding)); err != nil && !explained {
		return finding.Misuse(err.Error())
	}
	return err
}

// Load merges flags and variables. A flag beats its own variable, and any other
// variable that contradicts it.
func Load(flags []Setting, env []string, scope Scope) (Config, error) {
	var c Config
	for _, s := range flags {
		f := Flags[slices.IndexFunc(Flags, func(f Flag) bool { return f.Name == s.Name })]
		if err := c.set(f, s.Value); err != nil {
			return c, fmt.Errorf("--%s: %w", f.Name, err)
		}
	}
	if c.NoWrap && len(c.Wrapper) > 0 {
		return c, errors.New("--no-wrap contradicts --wrapper")
	}
	fromFlags := c
	for _, f := range Flags {
		value := environ.Get(env, f.Env)
		// An empty policy is usually a variable that was meant to have a value, and would switch isolation off.
		isSet := strings.TrimSpace(value) != "" || f.Name == "policy" && environ.Has(env, f.Env)
		if isSet && scope(f) && fromFlags.leavesOpen(f) {
			if err := c.set(f, value); err != nil {
				return c, fmt.Errorf("%s: %w", f.Env, err)
			}
		}
	}
	return c, nil
}

func (c *Config) set(f Flag, value string) error {
	c.given = append(c.given, f.Name)
	return f.set(c, value)
}

// leavesOpen reports whether a variable or an enclosing run may still set f.
func (c *Config) leavesOpen(f Flag) bool {
	return !slices.Contains(c.given, f.Name) &&
		(f.Name != "no-wrap" || !c.Follows()) && (f.Name != "shared-tmp" || !c.Tmpfs)
}

// InheritFrom takes from an enclosing run what c was not given. Isolation adds up
// instead, since nothing below a run may lift it.
func (c *Config) InheritFrom(outer Config, scope Scope) error {
	c.addUpIsolation(outer, *c)
	c.Outer = Outer{
		Run: outer.Run, Patterns: len(outer.Offline), Policies: len(outer.Policies),
		Counting: outer.Counts(), ListsDenials: outer.Supervises(),
	}
	c.Run.Watcher, c.Run.Auditor = outer.Run.Watcher, outer.Run.Auditor
	c.Run.PrintsData = c.Run.PrintsData || outer.Run.PrintsData
	return c.fill(outer, scope)
}

// addUpIsolation gives c the isolation of both, with outer's first in each list.
func (c *Config) addUpIsolation(outer, inner Config) {
	c.Tmpfs = outer.Tmpfs || inner.Tmpfs
	c.Offline = union(outer.Offline, inner.Offline)
	c.Policies = union(outer.Policies, inner.Policies)
}

// fill copies the inherited settings that c leaves open.
func (c *Config) fill(from Config, scope Scope) error {
	for _, f := range Flags {
		if value := f.get(&from); value != "" && f.passing == inherited && scope(f) && c.leavesOpen(f) {
			if err := c.set(f, value); err != nil {
				return fmt.Errorf("--%s: %w", f.Name, err)
			}
		}
	}
	return nil
}

func union[T policy.Pattern | policy.Policy](first, second []T) []T {
	all := slices.Clone(first)
	for _, item := range second {
		if !slices.ContainsFunc(all, func(other T) bool { return reflect.DeepEqual(item, other) }) {
			all = append(all, item)
		}
	}
	return all
}

// Isolating reports whether any plugin is to be isolated.
func (c *Config) Isolating() bool { return c.Tmpfs || len(c.Offline) > 0 || len(c.Policies) > 0 }

// Strict reports whether no plugin may start without shim.
func (c *Config) Strict() bool { return c.Isolating() || len(c.Wrapper) > 0 || c.Audits() }

// Sandbox returns the settings that concern a plugin's isolation.
func (c *Config) Sandbox() sandbox.Settings {
	return sandbox.Settings{
		Offline: c.Offline, Tmpfs: c.Tmpfs, Policies: c.Policies, RunTmpDir: c.Run.TmpDir,
		Watcher: cmp.Or(c.Run.Watcher, c.Outer.Watcher), Auditor: c.Run.Auditor,
	}
}

// Confines reports whether a policy has a rule that needs Landlock.
func (c *Config) Confines() bool {
	return policy.AnyRule(c.Policies, func(r policy.Rule) bool { return !r.Unconfined })
}

// Supervises reports whether a policy has a rule that needs a supervisor.
func (c *Config) Supervises() bool {
	return policy.AnyRule(c.Policies, func(r policy.Rule) bool { return r.SeesDenials() || r.HasConnect })
}

// Audits reports whether this run, or one around it, drafts a policy.
func (c *Config) Audits() bool { return c.Audit != "" || c.Run.Auditor != "" }

// Reports reports whether this run itself makes a report.
func (c *Config) Reports() bool { return c.Report || c.ReportFile != "" }

// Counts reports whether this run, or one around it, makes a report.
func (c *Config) Counts() bool { return c.Reports() || c.Outer.Counting }

// Follows reports whether programs other than hosts and their front ends are traced.
func (c *Config) Follows() bool {
	return c.Follow || len(c.Wrapper) > 0 || c.Isolating() || c.Counts() || c.Audits()
}

// Check refuses settings that contradict each other.
func (c *Config) Check() error {
	switch {
	case c.Isolating() && c.NoWrap:
		return errors.New("--no-wrap leaves nothing to enforce --offline, --tmpfs or --policy")
	case c.Isolating() && c.KeepOrphans:
		return errors.New("--keep-orphans can't be combined with --offline, --tmpfs or --policy")
	case c.Audits() && (c.NoWrap || c.KeepOrphans):
		return errors.New("--audit can't watch plugins under --no-wrap or --keep-orphans")
	case c.Tmpfs && c.SharedTmp == Yes:
		return errors.New("--tmpfs is private, so it can't be combined with --shared-tmp")
	}
	return nil
}

// Logger logs to stderr at the configured level. A wrapper's stderr goes to its
// host, which files JSON lines at their own level.
func (c *Config) Logger(json bool) hclog.Logger {
	return hclog.New(&hclog.LoggerOptions{Name: "shim", Level: cmp.Or(c.Log, hclog.Warn), JSONFormat: json})
}

// Warns reports whether warnings are to be shown. Among data, they are shown only if --log asks for them.
func (c *Config) Warns() bool { return c.Log <= hclog.Warn && !c.HidesWarnings() }

// HidesWarnings reports whether warnings are left out only because the host prints data.
func (c *Config) HidesWarnings() bool { return c.Run.PrintsData && c.Log == hclog.NoLevel }

// For returns the settings with only the rules that concern one plugin, which
// are small enough for a variable.
func (c Config) For(plugin plugins.Plugin) Config {
	c.Policies = slices.Clone(c.Policies)
	for i, p := range c.Policies {
		c.Policies[i].Rules = nil
		if rule, ok := p.RuleFor(plugin); ok {
			c.Policies[i].Rules = []policy.Rule{rule}
		}
	}
	return c
}

// Temp returns the settings that a review of a policy depends on.
func (c *Config) Temp() review.Temp { return review.Temp{Dir: c.Dir, Tmpfs: c.Tmpfs} }
