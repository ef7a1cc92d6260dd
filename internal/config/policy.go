package config

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/plugin-shim/plugin-shim/internal/hosts"
)

// Policy is a policy file as it was when the run started.
type Policy struct {
	File  string
	Rules []Rule
}

// Rule is one [[plugin]] table. Its absolute paths are free of links.
type Rule struct {
	Line       int // where it starts, or 0
	Match      []Pattern
	Env        []string `json:",omitempty"` // globs
	Set        []string `json:",omitempty"` // KEY=VALUE entries
	Read       []string `json:",omitempty"`
	Write      []string `json:",omitempty"`
	From       string   `json:",omitempty"`
	Offline    bool     `json:",omitempty"`
	Unconfined bool     `json:",omitempty"`
}

// Keeps reports whether the rule's env names a variable.
func (r Rule) Keeps(key string) bool {
	return slices.ContainsFunc(r.Env, func(glob string) bool { return matchGlob(glob, key) })
}

// RuleFor returns the first rule that matches a plugin.
func (p Policy) RuleFor(plugin hosts.Plugin) (Rule, bool) {
	for _, rule := range p.Rules {
		if slices.ContainsFunc(rule.Match, func(pattern Pattern) bool { return pattern.Matches(plugin) }) {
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

// For returns the settings with only the rules that concern one plugin, which
// are small enough for a variable.
func (c Config) For(plugin hosts.Plugin) Config {
	c.Policies = slices.Clone(c.Policies)
	for i, policy := range c.Policies {
		c.Policies[i].Rules = nil
		if rule, ok := policy.RuleFor(plugin); ok {
			c.Policies[i].Rules = []Rule{rule}
		}
	}
	return c
}

const maxPolicySize = 1 << 20

// loaded has the policies that this process has read, by their absolute paths.
var loaded sync.Map

// LoadPolicy reads and checks a policy file, once in the life of a process. It
// expands ~ and resolves the links in absolute paths then, so that no later
// change to the file, to HOME or to a link can widen a rule.
func LoadPolicy(file string) (Policy, error) {
	if file == "" {
		return Policy{}, errors.New("no file is named")
	}
	file, err := filepath.Abs(file)
	if err != nil {
		return Policy{}, err
	}
	if known, ok := loaded.Load(file); ok {
		return known.(Policy), nil
	}
	policy, err := readPolicy(file)
	if err == nil {
		loaded.Store(file, policy)
	}
	return policy, err
}

func readPolicy(file string) (Policy, error) {
	text, err := readLimited(file)
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return Policy{}, fmt.Errorf("%s can't be read: %w", file, pathErr.Err)
	} else if len(text) > maxPolicySize {
		return Policy{}, fmt.Errorf("%s is larger than 1 MiB, the limit for a policy", file)
	}
	policy, err := parsePolicy(file, text, os.Getenv("HOME"))
	for i := range policy.Rules {
		rule := &policy.Rules[i]
		rule.From = resolveLinks(rule.From)
		for _, paths := range [][]string{rule.Read, rule.Write} {
			for j, path := range paths {
				paths[j] = resolveLinks(path)
			}
		}
	}
	return policy, err
}

func readLimited(file string) ([]byte, error) {
	f, err := os.Open(file)
	if err != nil {
		return nil, err
	}
	defer func() { _ = f.Close() }()
	return io.ReadAll(io.LimitReader(f, maxPolicySize+1))
}

// resolveLinks resolves as much of an absolute path as exists.
func resolveLinks(path string) string {
	if !filepath.IsAbs(path) || path == "/" {
		return path
	}
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		return resolved
	}
	return filepath.Join(resolveLinks(filepath.Dir(path)), filepath.Base(path))
}
