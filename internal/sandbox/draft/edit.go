package draft

import (
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"

	"github.com/plugin-shim/plugin-shim/internal/launch/hosts"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/denial"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/policy"
)

// keys are those that an audit adds to, in the order in which a new rule has them.
var keys = []string{"env", "read", "write", "create", "ignore", "connect"}

// document is a valid policy. It is edited as text, and only ever added to, so that a
// person's comments and layout stay. Its rules are counted from 1, and its lines from 0.
type document string

// addRule gives a plugin a rule that allows nothing, after all others.
func (d *document) addRule(plugin hosts.PluginID) {
	d.insert(len(d.lines()), "", "[[plugin]]", matchLine(plugin), "connect = []")
}

func matchLine(plugin hosts.PluginID) string {
	return "match = " + denial.Quote(denial.MatchFor(plugin))
}

// extendRule adds what a plugin needs to its rule, which has that number in the document.
func (d *document) extendRule(number int, rule policy.Rule, plugin hosts.PluginID, n needs) {
	comments := n.comments()
	isOwn := slices.Equal(rule.Match, []policy.Pattern{policy.Pattern(denial.MatchFor(plugin))})
	if len(n.entries)+len(comments) > 0 && !isOwn {
		d.copyRule(number, matchLine(plugin)) // the rule's other plugins must gain nothing
	}
	for _, key := range slices.Backward(keys) { // each new key goes before the others
		d.add(number, key, n.entries[key])
	}
	for _, comment := range slices.Backward(comments) {
		line, start := "# "+denial.Escape(comment), d.start(number, "")
		if !slices.Contains(d.lines()[start:d.endOfRule(number)], line+d.eol()) {
			d.insert(start+1, line)
		}
	}
}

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
	lines, _ := policy.FindLines([]byte(strings.TrimPrefix(string(d), "\ufeff")))
	return lines[policy.RuleKey{Rule: rule, Key: key}] - 1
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
		quoted = append(quoted, denial.Quote(entry))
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
