// Package options reads shim's flags and variables, for the command and for Go hosts alike. It builds on every system.
// Start with Flags, which has a row for each setting.
package options

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/hashicorp/go-hclog"

	"github.com/plugin-shim/plugin-shim/internal/sys/environ"
)

// Options are the values of the flags, independent of the working directory.
type Options struct {
	Wrapper     []string // an absolute path and arguments
	Hosts       []string // lower-case file names
	NoWrap      bool
	Follow      bool
	Transport   Transport
	Dir         string
	SharedTmp   Switch
	KeepOrphans bool
	KeepLogs    bool
	Log         hclog.Level
	Report      bool
	ReportFile  string
	Audit       string `json:",omitempty"` // the file to draft a policy in

	// Isolation. Only the sandbox can check a pattern or a policy.
	Offline     []string
	Tmpfs       bool
	PolicyFiles []string `json:"-"`

	sources map[string]string // the flag or variable that has given each setting, by the setting's name
}

// Transport is what a host dials.
type Transport string

// The transports.
const (
	Abstract Transport = "abstract" // a relayed abstract socket
	Path     Transport = "path"     // a relayed socket file
	Direct   Transport = "direct"   // the plugin's own socket
)

// Switch is on, off, or "" if that is to depend on the plugin.
type Switch string

// The values of a Switch that was set.
const (
	On  Switch = "true"
	Off Switch = "false"
)

// Setting is a flag as it was typed.
type Setting struct{ Name, Value string }

// Scope says which of the flags a command has.
type Scope func(Flag) bool

// The scopes.
var (
	ForRun  Scope = func(Flag) bool { return true }
	ForWrap Scope = func(f Flag) bool { return !f.RunOnly }
)

// Load merges flags and variables. A flag beats its own variable, and any other variable that contradicts it.
func Load(flags []Setting, env []string, scope Scope) (Options, error) {
	var o Options
	for _, s := range flags {
		f := Flags[slices.IndexFunc(Flags, func(f Flag) bool { return f.Name == s.Name })]
		if err := o.set(f, "--"+f.Name, s.Value); err != nil {
			return o, err
		}
	}
	if o.NoWrap && len(o.Wrapper) > 0 {
		return o, errors.New("--no-wrap contradicts --wrapper")
	}
	open := slices.DeleteFunc(slices.Clone(Flags), func(f Flag) bool { return !scope(f) || !o.leavesOpen(f) })
	for _, f := range open {
		value := environ.Get(env, f.Env)
		// An empty policy is usually a variable that was meant to have a value, and would switch isolation off.
		if strings.TrimSpace(value) != "" || f.Name == "policy" && environ.Has(env, f.Env) {
			if err := o.set(f, f.Env, value); err != nil {
				return o, err
			}
		}
	}
	return o, nil
}

// Fill copies those inherited settings that o leaves open.
func (o *Options) Fill(from Options, scope Scope) error {
	for _, f := range Flags {
		if value := f.Get(&from); value != "" && f.Inherited && scope(f) && o.leavesOpen(f) {
			if err := o.set(f, "--"+f.Name, value); err != nil {
				return err
			}
		}
	}
	return nil
}

func (o *Options) set(f Flag, source, value string) error {
	if o.sources == nil {
		o.sources = map[string]string{}
	}
	o.sources[f.Name] = source
	return o.Blame(f.Name, f.set(o, value))
}

// Blame puts the flag or variable that has given a setting before an error in its value. It passes nil on.
func (o *Options) Blame(name string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", o.sources[name], err)
}

// leavesOpen reports whether a variable or an enclosing run may still set f.
func (o *Options) leavesOpen(f Flag) bool {
	needsWrapping := o.Follow || len(o.Wrapper) > 0 || o.AsksForIsolation() || o.Reports() || o.Audit != ""
	return o.sources[f.Name] == "" && (f.Name != "no-wrap" || !needsWrapping) && (f.Name != "shared-tmp" || !o.Tmpfs)
}

// AsksForIsolation reports whether --offline, --tmpfs or --policy is given.
func (o *Options) AsksForIsolation() bool {
	return len(o.Offline) > 0 || o.Tmpfs || len(o.PolicyFiles) > 0
}

// Reports reports whether --report or --report-file is given.
func (o *Options) Reports() bool { return o.Report || o.ReportFile != "" }

// Args returns flags that repeat the settings within scope, all in the form --name=value. No policy is among them.
func (o *Options) Args(scope Scope) (args []string) {
	for _, f := range Flags {
		if value := f.Get(o); value != "" && scope(f) {
			args = append(args, "--"+f.Name+"="+value)
		}
	}
	return args
}
