package doctor

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/plugin-shim/plugin-shim/internal/sys/finding"
)

// Status grades a check. Only Fail makes a report unhealthy.
type Status string

// The grades.
const (
	OK   Status = "ok"
	Warn Status = "warn"
	Fail Status = "fail"
)

// Report is the answer. Its JSON is an interface: fields may only be added.
type Report struct {
	Healthy     bool          `json:"healthy"`
	Environment []Check       `json:"environment"`
	Plugins     []PluginCheck `json:"plugins"`

	rules []string // the policies in words, if no plugin shows a rule
}

// Check is one line of a report.
type Check struct {
	Name   string `json:"name"`
	Status Status `json:"status"`
	Detail string `json:"detail"`
	Remedy string `json:"remedy,omitempty"`
}

// PluginCheck is the check of a plugin, or of a place where one should be.
type PluginCheck struct {
	Check
	Path     string     `json:"path"`
	Format   string     `json:"format,omitempty"`
	Machine  string     `json:"machine,omitempty"`
	Loader   string     `json:"loader,omitempty"`
	GoPlugin string     `json:"go_plugin,omitempty"`
	Protocol string     `json:"protocol,omitempty"`
	Source   string     `json:"source,omitempty"`
	Override bool       `json:"dev_override,omitempty"`
	Offline  bool       `json:"offline,omitempty"`
	Rules    []RuleView `json:"rules,omitempty"`

	dir string // where its host would run; "" for here
}

// RuleView is what a policy gives a plugin. It names variables, and never has their values.
type RuleView struct {
	File     string   `json:"file"`
	Line     int      `json:"line,omitempty"`
	Confined bool     `json:"confined"`
	Env      []string `json:"env,omitempty"` // the variables of doctor's environment that the rule adds to the base
	Withhold []string `json:"withhold,omitempty"`
	Set      []string `json:"set,omitempty"`
	Read     []string `json:"read,omitempty"`
	Write    []string `json:"write,omitempty"`
	Create   []string `json:"create,omitempty"` // those of Write that are made if missing
	Connect  []string `json:"connect,omitzero"` // empty if it may connect to nothing
	Denials  string   `json:"denials,omitempty"`
	Ignore   []string `json:"ignore,omitempty"`
	Missing  []string `json:"missing,omitempty"` // those of Read and Write that don't exist now
	Sockets  string   `json:"sockets,omitempty"` // it may connect to every socket below this directory
}

func (r Report) checks() []Check {
	checks := slices.Clone(r.Environment)
	for _, p := range r.Plugins {
		checks = append(checks, p.row())
	}
	return checks
}

// problem makes a check of an error.
func problem(name string, status Status, err error) Check {
	cause, remedy, _ := finding.Split(err)
	return Check{Name: name, Status: status, Detail: cause, Remedy: remedy}
}

// row is the plugin's check, under its source address if it has one.
func (p PluginCheck) row() Check {
	p.Name = cmp.Or(p.Source, p.Name)
	return p.Check
}

// JSON also escapes the characters that JSON allows as they are, but that could control a terminal.
func (r Report) JSON() string {
	text, _ := json.MarshalIndent(r, "", "  ") // it has no type that could fail
	var out strings.Builder
	for line := range strings.SplitSeq(string(text), "\n") {
		out.WriteString(finding.Printable(line) + "\n")
	}
	return out.String()
}

var colours = map[Status]string{OK: "\x1b[32m", Warn: "\x1b[33m", Fail: "\x1b[31m"}

// Text lays the report out in columns.
func (r Report) Text(colour bool) string {
	width := 0
	for _, c := range r.checks() {
		width = max(width, utf8.RuneCountInString(c.Name))
	}
	var out strings.Builder
	row := func(c Check, facts ...string) {
		status := fmt.Sprintf("%-4s", c.Status)
		if colour {
			status = colours[c.Status] + status + "\x1b[0m"
		}
		fmt.Fprintf(&out, "  %s  %-*s  %s\n", status, width, finding.Printable(c.Name), finding.Printable(c.Detail))
		for _, fact := range facts {
			fmt.Fprintf(&out, "%*s%s\n", width+10, "", finding.Printable(fact))
		}
		if c.Remedy != "" {
			fmt.Fprintf(&out, "%*shint: %s\n", width+10, "", finding.Printable(c.Remedy))
		}
	}
	out.WriteString("Environment\n")
	for _, c := range r.Environment {
		row(c)
	}
	if len(r.rules) > 0 {
		out.WriteString("\nPolicy\n")
	}
	for _, line := range r.rules {
		fmt.Fprintf(&out, "  %s\n", finding.Printable(line))
	}
	if len(r.Plugins) > 0 {
		out.WriteString("\nPlugins\n")
	}
	for _, p := range r.Plugins {
		facts := p.facts()
		nameIsShared := slices.ContainsFunc(r.Plugins, func(other PluginCheck) bool {
			return other.row().Name == p.row().Name && other.Path != p.Path
		})
		if nameIsShared && !p.Override {
			facts = append(facts, "at "+p.Path)
		}
		row(p.row(), facts...)
	}
	switch {
	case !r.Healthy:
		out.WriteString("\nNot healthy: see the lines marked fail.\n")
	case slices.ContainsFunc(r.Plugins, func(p PluginCheck) bool { return p.Status != OK }):
		out.WriteString("\nNothing failed, but see the plugins marked warn.\n")
	case slices.ContainsFunc(r.Environment, func(c Check) bool { return c.Name == variablesCheck }):
		out.WriteString("\nNothing failed, but see the variables marked warn.\n")
	case len(r.Plugins) > 0:
		out.WriteString("\nHealthy: these plugins start and print their handshake. No call to them was tried, nor TLS.\n")
	default:
		out.WriteString("\nHealthy. No plugin was tried: name one, or the directory of a configuration or a plugin cache.\n")
	}
	return out.String()
}

func (p PluginCheck) facts() (lines []string) {
	facts := p.Format
	for _, fact := range [][2]string{{" for ", p.Machine}, {", loader ", p.Loader}, {", go-plugin ", p.GoPlugin}} {
		if fact[1] != "" {
			facts += fact[0] + fact[1]
		}
	}
	if p.Machine != "" && p.Loader == "" {
		facts += ", static"
	}
	switch {
	case p.Override:
		facts = strings.TrimSuffix(p.Path+" from dev_overrides, "+facts, ", ")
	case p.Source != "" && facts != "":
		facts = p.Name + ", " + facts
	}
	if facts != "" {
		lines = []string{facts}
	}
	if p.Offline {
		lines = append(lines, "offline")
	}
	for _, rule := range p.Rules {
		lines = append(lines, rule.lines()...)
	}
	return lines
}

func (r RuleView) lines() []string {
	gets := "confined to the base"
	if !r.Confined {
		gets = "not confined"
	} else if len(r.Env)+len(r.Read)+len(r.Write) > 0 {
		gets += " and these"
	}
	lines := []string{fmt.Sprintf("rule at %s:%d: %s", r.File, r.Line, gets)}
	add := func(key string, items ...string) {
		if len(items) > 0 {
			lines = append(lines, "  "+key+": "+strings.Join(items, ", "))
		}
	}
	add("env", r.Env...)
	add("withhold", r.Withhold...)
	add("set", r.Set...)
	add("read", r.Read...)
	add("write", r.Write...)
	add("create", r.Create...)
	add("connect", r.Connect...)
	add("denials", strings.Fields(r.Denials)...)
	add("ignore", r.Ignore...)
	add("not there yet", r.Missing...)
	if r.Connect != nil && len(r.Connect) == 0 {
		add("connect", "nothing")
	}
	if r.Sockets != "" {
		add("sockets", "all below "+r.Sockets+", where its host listens")
	}
	return lines
}
