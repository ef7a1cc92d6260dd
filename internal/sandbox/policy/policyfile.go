package policy

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/pelletier/go-toml/v2"
	"github.com/pelletier/go-toml/v2/unstable"
)

// policyVersion is the newest format. Users store these files, so what a
// version means must never change.
const policyVersion = 1

// maxKeys is the most keys that a rule and the top of the file may have together. A real rule has a dozen,
// and those of its set. The TOML library compares each key with all before it, which takes minutes for 100,000.
const maxKeys = 1000

// A table's values are TOML's, whose types are known only once they are read. They are
// not decoded into structs, as the library would then ignore the letter case of
// keys, and a [[Plugin]] could silently replace the rules before it.
type (
	value = any
	table = map[string]value
)

// RuleKey is a key of the nth rule, counted from 1. Rule 0 is the top of the
// file, and the key "" is a rule's [[plugin]] line.
type RuleKey struct {
	Rule int
	Key  string
}

func parsePolicy(file string, text []byte) (Policy, error) {
	policy, top := Policy{File: file}, table{}
	text = bytes.TrimPrefix(text, []byte("\ufeff")) // Windows editors add it
	if !utf8.Valid(text) {
		return Policy{}, fmt.Errorf("%s: it is not UTF-8 text, as TOML must be: save it in that encoding", file)
	}
	lines, crowded := FindLines(text)
	if crowded > 0 {
		return Policy{}, fmt.Errorf("%s: there are too many keys: a rule and the top of the file may have %d together",
			policy.Where(crowded), maxKeys)
	}
	if err := toml.Unmarshal(text, &top); err != nil {
		line, cause := syntaxError(text, err)
		return Policy{}, fmt.Errorf("%s: not valid TOML: %s", policy.Where(line), cause)
	}
	fail := func(at RuleKey, err error) (Policy, error) {
		return Policy{}, fmt.Errorf("%s: %w", policy.Where(cmp.Or(lines[at], lines[RuleKey{Rule: at.Rule}])), err)
	}

	switch version, isNumber := top["version"].(int64); {
	case top["version"] == nil:
		return fail(RuleKey{}, errors.New("the version is missing: start the file with version = 1"))
	case !isNumber || version < 1:
		return fail(RuleKey{0, "version"}, errors.New("version must be the number 1, without quotes"))
	case version > policyVersion:
		const later = "version %d needs a later shim; this one reads version %d"
		return fail(RuleKey{0, "version"}, fmt.Errorf(later, version, policyVersion))
	}
	common := Rule{Denials: Stop}
	for _, key := range slices.Sorted(maps.Keys(top)) {
		var err error
		switch key {
		case "version", "plugin":
		case "denials", "env", "ignore", "withhold":
			err = common.set(key, top[key])
		default:
			err = fmt.Errorf("unknown key %q: a policy has a version, denials, env, withhold, ignore and [[plugin]] tables",
				key)
		}
		if err != nil {
			return fail(RuleKey{0, key}, err)
		}
	}
	common.Top = Inherited{Env: common.Env, Withhold: common.Withhold, Ignores: len(common.Ignore)}
	common.Env, common.Withhold = nil, nil

	tables, ok := listOf[table](top["plugin"])
	if !ok && top["plugin"] != nil {
		return fail(RuleKey{0, "plugin"}, errors.New("plugin must be a list of tables: start each rule with [[plugin]]"))
	}
	for i, keys := range tables {
		rule, badKey, err := parseRule(keys, common)
		if err != nil {
			return fail(RuleKey{i + 1, badKey}, err)
		}
		rule.Line = lines[RuleKey{Rule: i + 1}]
		policy.Rules = append(policy.Rules, rule)
	}
	return policy, nil
}

// syntaxError explains the library's error, which would name only the first byte
// of a character such as a curly quote.
func syntaxError(text []byte, err error) (line int, cause string) {
	cause = strings.TrimPrefix(err.Error(), "toml: ")
	var syntax *toml.DecodeError
	if !errors.As(err, &syntax) {
		return 0, cause
	}
	line, column := syntax.Position()
	if lines := bytes.Split(text, []byte("\n")); line <= len(lines) && column <= len(lines[line-1]) {
		if r, size := utf8.DecodeRune(lines[line-1][column-1:]); size > 1 {
			cause = fmt.Sprintf("the character %q (%U) can only be used inside plain quotes", r, r)
		}
	}
	return line, cause
}

// FindLines returns the line of each key, since the library gives positions only with its own errors. It stops at the
// line at which the document passes maxKeys, and returns that as crowded.
func FindLines(text []byte) (lines map[RuleKey]int, crowded int) {
	lines = map[RuleKey]int{}
	var rule, atTop, inRule int
	count, inSubtable := &atTop, false
	line, counted := 1, 0
	var parser unstable.Parser
	for parser.Reset(text); parser.NextExpression(); {
		expression := parser.Expression()
		keys := expression.Key()
		keys.Next()
		first := keys.Node()
		line += bytes.Count(text[counted:first.Raw.Offset], []byte("\n"))
		counted = int(first.Raw.Offset)

		at, added := RuleKey{0, string(first.Data)}, countKeys(expression)
		isValue, isPlugin, isDotted := expression.Kind == unstable.KeyValue, at.Key == "plugin", keys.Next()
		switch {
		case isValue && isPlugin && !isDotted && count == &atTop && expression.Value().Kind == unstable.Array:
			added = 0
			for rules := expression.Value().Children(); rules.Next(); { // as in plugin = [{ match = "a" }]
				inRule = max(inRule, countKeys(rules.Node()))
			}
		case isValue:
			at.Rule = rule
		case isPlugin && isDotted: // as in [plugin.set]
			at, count, inSubtable = RuleKey{rule, string(keys.Node().Data)}, &inRule, true
		case isPlugin && expression.Kind == unstable.ArrayTable:
			rule++
			at, count, inSubtable = RuleKey{Rule: rule}, &inRule, false
			inRule, added = 0, 0
		default:
			count, inSubtable = &atTop, true
		}
		if *count += added; atTop+inRule > maxKeys {
			return lines, line
		}
		if !isValue || !inSubtable {
			lines[at] = cmp.Or(lines[at], line)
		}
	}
	return lines, 0
}

// countKeys counts the keys in a node. The library keeps a nameless key for each table or list within a list.
func countKeys(node *unstable.Node) (count int) {
	for children := node.Children(); children.Next(); {
		child := children.Node()
		isNested := node.Kind == unstable.Array && (child.Kind == unstable.Array || child.Kind == unstable.InlineTable)
		if child.Kind == unstable.Key || isNested {
			count++
		}
		count += countKeys(child)
	}
	return count
}
