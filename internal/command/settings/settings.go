// Package settings completes the options of a command: it loads their policies, and adds what an enclosing run has
// passed down. Start with Merge.
package settings

import (
	"cmp"
	"errors"
	"slices"

	"github.com/hashicorp/go-hclog"

	"github.com/plugin-shim/plugin-shim/internal/launch/hosts"
	"github.com/plugin-shim/plugin-shim/internal/launch/options"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/draft"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/policy"
	"github.com/plugin-shim/plugin-shim/internal/sys/finding"
	"github.com/plugin-shim/plugin-shim/internal/sys/proc"
)

// Config is all the settings of one of shim's processes. In Offline and Policies, those of enclosing runs come first.
type Config struct {
	options.Options
	Policies []policy.Policy

	Run   Run
	Outer Outer
}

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

// Merge is the settings of a command: Load, then what an enclosing run has left in env, and then Check.
func Merge(flags []options.Setting, env []string, scope options.Scope) (Config, error) {
	c, err := Load(flags, env, scope)
	if err == nil {
		err = c.Inherit(Enclosing(env), scope)
	}
	return c, asMisuse(cmp.Or(err, c.Check()))
}

// Load reads flags and variables, and checks the patterns and policies that they name.
func Load(flags []options.Setting, env []string, scope options.Scope) (c Config, err error) {
	if c.Options, err = options.Load(flags, env, scope); err != nil {
		return c, err
	}
	for i, text := range c.Offline {
		pattern, err := policy.ParsePattern(text)
		if err != nil {
			return c, c.Blame("offline", err)
		}
		c.Offline[i] = string(pattern)
	}
	c.Offline = union(nil, c.Offline)
	for _, file := range c.PolicyFiles {
		loaded, err := policy.Load(file)
		if err != nil {
			const remedy = "'man shim' and docs/isolation.md describe the format"
			return c, c.Blame("policy", &finding.Finding{Cause: err.Error(), Remedy: remedy})
		}
		c.Policies = union(c.Policies, []policy.Policy{loaded})
	}
	return c, nil
}

// asMisuse makes an error in the settings a misuse of shim, unless it is explained already.
func asMisuse(err error) error {
	if explained := errors.As(err, new(*finding.Finding)); err != nil && !explained {
		return finding.Misuse(err.Error())
	}
	return err
}

// Patterns returns those of --offline.
func (c *Config) Patterns() (patterns []policy.Pattern) {
	for _, text := range c.Offline {
		patterns = append(patterns, policy.Pattern(text))
	}
	return patterns
}

// Isolating reports whether any plugin is to be isolated.
func (c *Config) Isolating() bool { return c.AsksForIsolation() || len(c.Policies) > 0 }

// Enforces reports whether a program has to be killed rather than start a plugin without shim.
func (c *Config) Enforces() bool { return c.Isolating() || len(c.Wrapper) > 0 }

// Strict reports whether the run depends on seeing its plugins, and so must not go on without a watcher.
func (c *Config) Strict() bool { return c.Enforces() || c.Audits() }

// Listener returns the address of the nearest watcher that takes denials, or "".
func (c *Config) Listener() string { return cmp.Or(c.Run.Watcher, c.Outer.Watcher) }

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

// Counts reports whether this run, or one around it, makes a report.
func (c *Config) Counts() bool { return c.Reports() || c.Outer.Counting }

// Follows reports whether programs other than hosts and their front ends are traced.
func (c *Config) Follows() bool {
	return c.Follow || c.Strict() || c.Counts()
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
	case c.Tmpfs && c.SharedTmp == options.On:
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
func (c Config) For(plugin hosts.PluginID) Config {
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
func (c *Config) Temp() draft.TempSettings { return draft.TempSettings{Dir: c.Dir, Tmpfs: c.Tmpfs} }
