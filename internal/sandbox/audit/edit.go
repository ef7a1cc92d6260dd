package audit

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/pelletier/go-toml/v2"

	"github.com/plugin-shim/plugin-shim/internal/launch/hosts"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/denial"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/policy"
)

// addTo returns the text of a policy that allows one plugin's uses.
func addTo(file, text string, uses []denial.Denial) (string, error) {
	parsed, err := policy.Parse(file, []byte(text))
	if err != nil {
		return "", err
	}
	doc, plugin := document(text), hosts.Identify(uses[0].Plugin)
	pattern := strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`).Replace(plugin.Identity())
	rule, hasRule := parsed.RuleFor(plugin)
	number := 1 + slices.IndexFunc(parsed.Rules, func(r policy.Rule) bool { return r.Line == rule.Line })
	if !hasRule {
		rule, number = policy.Rule{HasConnect: true}, len(parsed.Rules)+1
		doc.insert(len(doc.lines()), "", "[[plugin]]", "match = "+quote(pattern), "connect = []")
	}
	n := summarise(slices.DeleteFunc(slices.Clone(uses), func(use denial.Denial) bool { return settles(rule, use) }))
	isShared := hasRule && !slices.Equal(rule.Match, []policy.Pattern{policy.Pattern(pattern)})
	if isShared && len(n.entries)+len(n.comments) > 0 {
		doc.copyRule(number, "match = "+quote(pattern)) // the rule's other plugins must gain nothing
	}
	for _, key := range []string{"connect", "create", "write", "read", "env"} { // each new key goes before the others
		doc.add(number, key, n.entries[key])
	}
	for _, comment := range n.comments {
		line := "# " + escape(comment)
		if start := doc.start(number, ""); !slices.Contains(doc.lines()[start:doc.endOfRule(number)], line+doc.eol()) {
			doc.insert(start+1, line)
		}
	}
	_, err = policy.Parse(file, []byte(doc))
	return string(doc), err
}

// settles reports whether a rule allows a use already, or denies it on purpose.
func settles(rule policy.Rule, d denial.Denial) bool {
	w, use := denial.Plugin{Dir: d.Dir}, denial.Use{Kind: d.Kind, What: d.What, Needs: d.What}
	switch {
	case d.Kind == "", rule.Unconfined, w.Matches(rule.Ignore, use):
		return true
	case d.Kind == denial.Variable:
		return rule.Keeps(d.What) || slices.ContainsFunc(rule.Set, func(set string) bool { return strings.HasPrefix(set, d.What+"=") })
	}
	return d.Kind == denial.Connect && rule.Offline && !strings.HasPrefix(d.What, "/") || w.Allows(denial.Layer{Rule: rule}, use)
}

// escape spells out the characters that a terminal or an editor would not show, as TOML does.
func escape(text string) string {
	var escaped strings.Builder
	for _, r := range text {
		if strconv.IsPrint(r) {
			escaped.WriteRune(r)
		} else {
			fmt.Fprintf(&escaped, `\U%08x`, r)
		}
	}
	return escaped.String()
}

func quote(text string) string {
	return `"` + escape(strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(text)) + `"`
}

// document is a valid policy. It is edited as text, and only ever added to, so that a
// person's comments and layout stay. Its rules are counted from 1, and its lines from 0.
type document string

func (d document) lines() []string { return slices.Collect(strings.Lines(string(d))) }

func (d document) eol() string {
	if strings.Contains(string(d), "\r\n") {
		return "\r\n"
	}
	return "\n"
}

func (d *document) insert(at int, added ...string) {
	before, after := strings.Join(d.lines()[:at], ""), strings.Join(d.lines()[at:], "")
	if !strings.HasSuffix(before, "\n") {
		before += d.eol()
	}
	*d = document(before + strings.Join(added, d.eol()) + d.eol() + after)
}

// start returns the line of a rule's key, or -1. The key "" stands for [[plugin]].
func (d document) start(rule int, key string) int {
	return policy.FindLines([]byte(strings.TrimPrefix(string(d), "\ufeff")))[policy.Place{Rule: rule, Key: key}] - 1
}

// complete returns the first end, from the given one on, that cuts no list or string in two.
func (d document) complete(start, end int) int {
	lines := d.lines()
	for end < len(lines) && toml.Unmarshal([]byte(strings.Join(lines[start:end], "")), &struct{}{}) != nil {
		end++
	}
	return end
}

// endOfRule returns the line after a rule's last value.
func (d document) endOfRule(rule int) int {
	lines, end := d.lines(), d.start(rule+1, "")
	if end < 0 {
		end = len(lines)
	}
	for isBlank(lines[end-1]) {
		end--
	}
	return d.complete(d.start(rule, ""), end)
}

// isBlank reports whether a line has nothing, or only a comment.
func isBlank(line string) bool { return strings.HasPrefix(strings.TrimSpace(line)+"#", "#") }

// add puts entries at the front of a rule's list, or into a new list after its match.
func (d *document) add(rule int, key string, entries []string) {
	if len(entries) == 0 {
		return
	}
	var quoted []string
	for _, entry := range entries {
		quoted = append(quoted, quote(entry))
	}
	list, at, lines := strings.Join(quoted, ", "), d.start(rule, key), d.lines()
	if at < 0 {
		match := d.start(rule, "match")
		d.insert(d.complete(match, match+1), key+" = ["+list+"]")
		return
	}
	before, after, _ := strings.Cut(lines[at], "[")
	if isBlank(after) { // the list has an entry on each line
		d.insert(at+1, "  "+strings.Join(quoted, ","+d.eol()+"  ")+",")
		return
	}
	if !strings.HasPrefix(strings.TrimSpace(after), "]") {
		list += ", "
	}
	lines[at] = before + "[" + list + after
	*d = document(strings.Join(lines, ""))
}

// copyRule puts a copy of a rule, with another match, before it and the comments above it.
func (d *document) copyRule(rule int, match string) {
	lines, start, old := d.lines(), d.start(rule, ""), d.start(rule, "match")
	copied := slices.Concat(lines[start:old], []string{match + d.eol()}, lines[d.complete(old, old+1):d.endOfRule(rule)])
	for strings.HasPrefix(strings.TrimSpace(lines[start-1]), "#") {
		start--
	}
	if rule > 1 {
		start = max(start, d.endOfRule(rule-1))
	}
	d.insert(start, strings.TrimRight(strings.Join(copied, ""), "\r\n"), "")
}
