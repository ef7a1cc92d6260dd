package differential

import (
	"regexp"
	"slices"
	"testing"

	"github.com/pelletier/go-toml/v2"
	"github.com/stretchr/testify/require"
)

// rule is one rule for every plugin: its lists, by their keys.
type rule map[string][]string

func newRule(t *testing.T, lines ...string) rule {
	r := rule{"connect": {}}
	r.add(t, lines...)
	return r
}

// add extends the lists, as a user does with a hint.
func (r rule) add(t *testing.T, lines ...string) {
	for _, line := range lines {
		var added rule
		require.NoError(t, toml.Unmarshal([]byte(line), &added), line)
		for key, entries := range added {
			r[key] = slices.Compact(slices.Sorted(slices.Values(append(r[key], entries...))))
		}
	}
}

func (r rule) policy(t *testing.T) string {
	lists, err := toml.Marshal(r)
	require.NoError(t, err)
	return "version = 1\n[[plugin]]\nmatch = '*'\n" + string(lists)
}

var hint = regexp.MustCompile(`(?m)^shim: .*?\badd (\w+ = \[(?:"(?:[^"\\]|\\.)*"(?:, )?)+\])`)

// hintsIn returns the lines that shim has told the user to add. Of several choices for one denial, it takes the first.
func hintsIn(stderr string) (lines []string) {
	for _, match := range hint.FindAllStringSubmatch(stderr, -1) {
		lines = append(lines, match[1])
	}
	return lines
}
