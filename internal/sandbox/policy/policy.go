// Package policy reads policy files, finds the rule for a plugin, and knows what a rule's entries mean. Start with Load
// and Rule. rulekeys.go has one case for each key, destination.go the entries of connect, and readers.go the variables
// that well-known providers read.
package policy

import (
	"fmt"
	"slices"
	"strings"

	"github.com/plugin-shim/plugin-shim/internal/launch/hosts"
	"github.com/plugin-shim/plugin-shim/internal/launch/options"
)

// Policy is a policy file as it was when the run started.
type Policy struct {
	File  string
	Rules []Rule
	// Anchors are those with which its paths were expanded.
	Anchors Anchors `json:",omitzero"`
	// Outputs are directories that its rules create. A hint for a file in one of them names the directory.
	Outputs []string `json:",omitempty"`
	// Writes are the paths in which any of its rules lets a plugin make links. A launch is given only its own rule.
	Writes []string `json:",omitempty"`
}

// Outputs and Writes travel to each launch in a variable, so they are bounded.
const (
	maxOutputs = 16      // entries; a real policy has two or three
	maxWrites  = 8 << 10 // bytes; past that, a plugin counts as able to make any link that changes in mid-run
)

// Rule is one [[plugin]] table. Its absolute paths are free of links.
type Rule struct {
	Line       int // where it starts, or 0
	Match      []Pattern
	Env        []string `json:",omitempty"` // globs
	Withhold   []string `json:",omitempty"` // globs
	Set        []string `json:",omitempty"` // KEY=VALUE entries
	Read       []string `json:",omitempty"`
	Write      []string `json:",omitempty"` // with those of Create
	From       string   `json:",omitempty"`
	Offline    bool     `json:",omitempty"`
	Unconfined bool     `json:",omitempty"`
	Create     []string `json:",omitempty"`
	Denials    Denials  `json:",omitempty"`
	Ignore     []string `json:",omitempty"` // globs
	HasConnect bool     `json:",omitempty"` // it has the key connect, even if that is empty
	Connect    []string `json:",omitempty"`
	// Top is what the top of the file says about variables.
	Top Inherited `json:",omitzero"`
	// UnsetInFrom is a variable that from names, and that has no value.
	UnsetInFrom string `json:",omitempty"`

	// Links are the paths of Read and Write that led through a link, as they were written.
	// WriteLinks has only those of Write.
	Links      []string `json:",omitempty"`
	WriteLinks []string `json:",omitempty"`
}

// Denials says what happens when a plugin is denied something.
type Denials string

// The values of the key denials.
const (
	Stop Denials = "stop"
	List Denials = "list"
	Off  Denials = "off"
)

// SeesDenials reports whether a supervisor reports the files and variables that the rule denies.
func (r Rule) SeesDenials() bool { return r.Denials == Stop || r.Denials == List }

// Matches reports whether one of the rule's patterns selects a plugin.
func (r Rule) Matches(plugin hosts.PluginID) bool {
	return slices.ContainsFunc(r.Match, func(pattern Pattern) bool { return pattern.Matches(plugin) })
}

// RuleFor returns the first rule that matches a plugin.
func (p Policy) RuleFor(plugin hosts.PluginID) (Rule, bool) {
	for _, rule := range p.Rules {
		if rule.Matches(plugin) {
			return rule, true
		}
	}
	return Rule{}, false
}

// Where names a place in the file.
func (p Policy) Where(line int) string {
	if line == 0 {
		return p.File
	}
	return fmt.Sprintf("%s:%d", p.File, line)
}

// MaxSize is the limit for a policy file.
const MaxSize = options.MaxPolicySize

// Load reads and checks a policy file, once in the life of a process. It
// expands ~ and variables and resolves the links in absolute paths then, so that no
// later change to the file, to the environment or to a link can widen a rule.
func Load(file string) (Policy, error) {
	read, err := options.ReadPolicy(file)
	if err != nil {
		return Policy{}, err
	}
	return Parse(read.File, []byte(read.Text))
}

// Parse is Load for a text that has been read already.
func Parse(file string, text []byte) (Policy, error) {
	if len(text) > MaxSize {
		return Policy{}, fmt.Errorf("%s is larger than 1 MiB, the limit for a policy", file)
	}
	policy, err := parsePolicy(file, text)
	if err != nil {
		return Policy{}, err
	}
	policy.Anchors = FindAnchors()
	policy.resolveLinks()
	var outputs, writes []string
	for _, rule := range policy.Rules {
		outputs, writes = append(outputs, rule.Create...), append(append(writes, rule.Write...), rule.WriteLinks...)
	}
	outputs = slices.Compact(slices.Sorted(slices.Values(outputs)))
	policy.Outputs = outputs[:min(len(outputs), maxOutputs)]
	policy.Writes = slices.Compact(slices.Sorted(slices.Values(writes)))
	if len(strings.Join(policy.Writes, " ")) > maxWrites {
		policy.Writes = []string{"/"}
	}
	return policy, nil
}

// AnyRule reports whether has is true of any rule in the policies.
func AnyRule(policies []Policy, has func(Rule) bool) bool {
	return slices.ContainsFunc(policies, func(p Policy) bool { return slices.ContainsFunc(p.Rules, has) })
}
