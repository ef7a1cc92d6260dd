package policy

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/plugin-shim/plugin-shim/internal/launch/hosts"
	"github.com/plugin-shim/plugin-shim/internal/sys/environ"
)

// parseRule adds a table's keys to those from the top of the file. It also returns
// the key that an error concerns.
func parseRule(keys table, rule Rule) (_ Rule, key string, err error) {
	for _, key := range slices.Sorted(maps.Keys(keys)) {
		if err := rule.set(key, keys[key]); err != nil {
			return rule, key, err
		}
	}
	rule.Write = append(rule.Write, rule.Create...)
	switch {
	case len(rule.Match) == 0:
		return rule, "match", errors.New(`the rule matches nothing: add a line such as match = "hashicorp/aws"`)
	case rule.Unconfined && len(rule.Env)+len(rule.Withhold)+len(rule.Read)+len(rule.Write) > 0:
		return rule, "confine", errors.New(
			"confine = false keeps every variable and file, so env, withhold, read and write would limit nothing")
	case rule.Unconfined && rule.HasConnect:
		return rule, "connect", errors.New(
			"connect can't hold for a plugin with confine = false, which could have another process connect for it")
	case rule.Unconfined:
		rule.Denials, rule.Ignore, rule.Top = "", nil, Inherited{}
	}
	return rule, "", nil
}

func (r *Rule) set(key string, v value) (err error) {
	switch key {
	case "match":
		if _, isOne := v.(string); isOne {
			v = []value{v}
		}
		r.Match, err = parseList(v, ParsePattern)
	case "env":
		r.Env, err = parseList(v, parseVariableGlob)
	case "withhold":
		r.Withhold, err = parseList(v, parseWithheld)
	case "set":
		r.Set, err = parseSet(v)
	case "read":
		r.Read, err = parseList(v, parsePath)
	case "write":
		r.Write, err = parseList(v, parsePath)
	case "create":
		r.Create, err = parseList(v, parsePath)
	case "from":
		r.From, err = parseString(v, parsePath)
		if err == nil && r.From == "" {
			_, r.UnsetInFrom, _ = expandPath(v.(string))
		}
	case "offline":
		r.Offline, err = parseBool(v)
	case "confine":
		var confine bool
		confine, err = parseBool(v)
		r.Unconfined = !confine
	case "denials":
		r.Denials, err = parseString(v, parseDenials)
	case "ignore":
		var globs []string
		globs, err = parseList(v, parseIgnored)
		r.Ignore = slices.Concat(r.Ignore, globs)
	case "connect":
		r.HasConnect = true
		r.Connect, err = parseList(v, parseDestination)
	default:
		return fmt.Errorf("unknown key %q: a rule has match, env, withhold, set, read, write, create, connect, "+
			"offline, from, confine, denials and ignore", key)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", key, err)
	}
	return nil
}

func parseBool(v value) (bool, error) {
	if b, ok := v.(bool); ok {
		return b, nil
	}
	return false, errors.New("must be true or false, without quotes")
}

func parseString[T ~string](v value, parse func(string) (T, error)) (T, error) {
	if text, ok := v.(string); ok {
		return parse(text)
	}
	return "", errors.New("must be one value in quotes")
}

// parseList leaves out the items that parse turns into "".
func parseList[T ~string](v value, parse func(string) (T, error)) (parsed []T, err error) {
	texts, ok := listOf[string](v)
	if !ok {
		return nil, errors.New(`must be a list of strings, such as ["a", "b"]`)
	}
	for _, text := range texts {
		one, err := parse(text)
		if err != nil {
			return nil, err
		}
		if one != "" {
			parsed = append(parsed, one)
		}
	}
	return parsed, nil
}

// listOf returns v's items, and whether v is a list that has only items of type T.
func listOf[T string | table](v value) (items []T, ok bool) {
	values, isList := v.([]value)
	for _, one := range values {
		if item, ok := one.(T); ok {
			items = append(items, item)
		}
	}
	return items, isList && len(items) == len(values)
}

// parseVariableGlob takes $NAME and ${NAME} for NAME.
func parseVariableGlob(text string) (string, error) {
	text = strings.TrimSpace(text)
	glob := strings.TrimPrefix(text, "$")
	if strings.HasPrefix(text, "${") && strings.HasSuffix(text, "}") {
		glob = text[len("${") : len(text)-len("}")]
	}
	if glob == "" || glob[0] == '!' || strings.ContainsAny(glob, "=, \t\r\n${}|") || !validGlob(glob) {
		return "", fmt.Errorf("%q is not a variable's name or a glob of names", text)
	}
	return glob, nil
}

func parseWithheld(text string) (string, error) {
	glob, err := parseVariableGlob(text)
	if name := strings.ToUpper(glob); name == "TMPDIR" || hosts.IsProtocolVariable(name) {
		return "", fmt.Errorf("%s is set by shim or by the host, and can't be withheld", name)
	}
	return glob, err
}

func parseSet(v value) (entries []string, err error) {
	variables, ok := v.(table)
	if !ok {
		return nil, errors.New(`must be a table, such as { NAME = "value" }`)
	}
	for _, name := range slices.Sorted(maps.Keys(variables)) {
		switch text, ok := variables[name].(string); {
		case name == "" || strings.ContainsAny(name, "=$\x00"):
			return nil, fmt.Errorf("%q is not a variable's name", name)
		case name == "TMPDIR" || hosts.IsProtocolVariable(name) || environ.IsInternal(name):
			return nil, fmt.Errorf("%s is set by shim or by the host, and can't be changed here", name)
		case !ok || strings.Contains(text, "\x00"):
			return nil, fmt.Errorf("the value of %s must be text in quotes", name)
		default:
			entries = append(entries, name+"="+text)
		}
	}
	return entries, nil
}

func parseDenials(text string) (Denials, error) {
	denials := Denials(strings.ToLower(strings.TrimSpace(text)))
	if denials == Stop || denials == List || denials == Off {
		return denials, nil
	}
	return "", fmt.Errorf(`%q is not "stop", "list" or "off"`, text)
}

// parseIgnored takes $NAME for NAME, as env does. With more of a path, as in $NAME/cache, it takes the value.
func parseIgnored(text string) (string, error) {
	glob, err := parseVariableGlob(text)
	if err == nil && strings.HasPrefix(strings.TrimSpace(text), "$") && !strings.ContainsAny(glob, "/.") {
		return glob, nil
	}
	if !validGlob(text) {
		return "", fmt.Errorf("the glob %q is malformed", text)
	}
	glob, _, err = expandPath(text)
	return glob, err
}

// parsePath returns "" for a path with a variable that has no value.
func parsePath(text string) (string, error) {
	if strings.Contains(text, "*") {
		return "", fmt.Errorf("%q is not expanded: a path has no wildcards, and a directory includes all that is in it", text)
	}
	path, _, err := expandPath(text)
	return path, err
}

// parseDestination reads an entry of connect. A socket file is written like any other path.
func parseDestination(text string) (_ string, err error) {
	if strings.IndexAny(strings.TrimSpace(text), "/~$") == 0 {
		text, err = parsePath(text)
		if text == "" || strings.HasPrefix(text, inUnit) {
			return text, err
		}
	}
	return ParseDestination(text)
}
