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

// A table's values are TOML's, whose types are known only once they are read. They are
// not decoded into structs, as the library would then ignore the letter case of
// keys, and a [[Plugin]] could silently replace the rules before it.
type (
	value = any
	table = map[string]value
)

// Place is a key of the nth rule, counted from 1. Rule 0 is the top of the
// file, and the key "" is a rule's [[plugin]] line.
type Place struct {
	Rule int
	Key  string
}

func parsePolicy(file string, text []byte, home string) (Policy, error) {
	policy, top := Policy{File: file}, table{}
	text = bytes.TrimPrefix(text, []byte("\ufeff")) // Windows editors add it
	if !utf8.Valid(text) {
		return Policy{}, fmt.Errorf("%s: it is not UTF-8 text, as TOML must be: save it in that encoding", file)
	}
	if line := lineWithTooManyKeys(text); line > 0 {
		return Policy{}, fmt.Errorf("%s: there are too many keys: a rule and the top of the file may have %d together",
			policy.Where(line), maxKeys)
	}
	if err := toml.Unmarshal(text, &top); err != nil {
		line, cause := syntaxError(text, err)
		return Policy{}, fmt.Errorf("%s: not valid TOML: %s", policy.Where(line), cause)
	}
	lines := FindLines(text)
	fail := func(at Place, err error) (Policy, error) {
		return Policy{}, fmt.Errorf("%s: %w", policy.Where(cmp.Or(lines[at], lines[Place{Rule: at.Rule}])), err)
	}

	switch version, isNumber := top["version"].(int64); {
	case top["version"] == nil:
		return fail(Place{}, errors.New("the version is missing: start the file with version = 1"))
	case !isNumber || version < 1:
		return fail(Place{0, "version"}, errors.New("version must be the number 1, without quotes"))
	case version > policyVersion:
		const later = "version %d needs a later shim; this one reads version %d"
		return fail(Place{0, "version"}, fmt.Errorf(later, version, policyVersion))
	}
	common := Rule{Denials: Stop}
	for _, key := range slices.Sorted(maps.Keys(top)) {
		var err error
		switch key {
		case "version", "plugin":
		case "denials", "env", "ignore", "withhold":
			err = common.set(key, top[key], home)
		default:
			err = fmt.Errorf("unknown key %q: a policy has a version, denials, env, withhold, ignore and [[plugin]] tables",
				key)
		}
		if err != nil {
			return fail(Place{0, key}, err)
		}
	}
	if top["plugin"] == nil {
		return policy, nil
	}
	common.Top = Inherited{Env: common.Env, Withhold: common.Withhold, Ignores: len(common.Ignore)}
	common.Env, common.Withhold = nil, nil
	rules, at, err := parseRules(top["plugin"], common, lines, home)
	if err != nil {
		return fail(at, err)
	}
	policy.Rules = rules
	return policy, nil
}

// parseRules also returns the place that an error concerns.
func parseRules(v value, common Rule, lines map[Place]int, home string) (rules []Rule, at Place, err error) {
	tables, ok := listOf[table](v)
	if !ok {
		return nil, Place{0, "plugin"}, errors.New("plugin must be a list of tables: start each rule with [[plugin]]")
	}
	for i, keys := range tables {
		rule, badKey, err := parseRule(keys, common, home)
		if err != nil {
			return nil, Place{i + 1, badKey}, err
		}
		rule.Line = lines[Place{Rule: i + 1}]
		rules = append(rules, rule)
	}
	return rules, Place{}, nil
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

// lineWithTooManyKeys returns the line at which a document passes maxKeys, or 0.
func lineWithTooManyKeys(text []byte) int {
	var atTop, inRule int
	count := &atTop
	var parser unstable.Parser
	for parser.Reset(text); parser.NextExpression(); {
		expression := parser.Expression()
		keys := expression.Key()
		keys.Next()
		first := keys.Node()
		isPlugin, isDotted := string(first.Data) == "plugin", keys.Next()
		switch {
		case expression.Kind == unstable.KeyValue && isPlugin && !isDotted && count == &atTop:
			for rules := expression.Value().Children(); rules.Next(); { // as in plugin = [{ match = "a" }]
				inRule = max(inRule, countKeys(rules.Node()))
			}
			if expression.Value().Kind != unstable.Array {
				atTop += countKeys(expression)
			}
		case expression.Kind == unstable.KeyValue:
			*count += countKeys(expression)
		case expression.Kind == unstable.ArrayTable && isPlugin && !isDotted:
			count, inRule = &inRule, 0
		case isPlugin:
			count, inRule = &inRule, inRule+countKeys(expression)
		default:
			count, atTop = &atTop, atTop+countKeys(expression)
		}
		if atTop+inRule > maxKeys {
			return 1 + bytes.Count(text[:first.Raw.Offset], []byte("\n"))
		}
	}
	return 0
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

// FindLines returns the line of each key in a valid document. The library gives
// positions only with its own errors.
func FindLines(text []byte) map[Place]int {
	lines, rule, inSubtable := map[Place]int{}, 0, false
	line, counted := 1, 0
	var parser unstable.Parser
	for parser.Reset(text); parser.NextExpression(); {
		expression := parser.Expression()
		keys := expression.Key()
		keys.Next()
		first := keys.Node()
		line += bytes.Count(text[counted:first.Raw.Offset], []byte("\n"))
		counted = int(first.Raw.Offset)
		at := Place{0, string(first.Data)}
		isDotted := keys.Next()
		switch {
		case expression.Kind == unstable.KeyValue && inSubtable:
			continue // a key of [plugin.set], or of an unknown table
		case expression.Kind == unstable.KeyValue:
			at.Rule = rule
		case at.Key == "plugin" && isDotted:
			at, inSubtable = Place{rule, string(keys.Node().Data)}, true
		case at.Key == "plugin" && expression.Kind == unstable.ArrayTable:
			rule, inSubtable = rule+1, false
			at = Place{Rule: rule}
		default:
			inSubtable = true
		}
		lines[at] = cmp.Or(lines[at], line)
	}
	return lines
}
