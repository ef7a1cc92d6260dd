package packaging

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

// matches returns the first group of each match, sorted and without repeats.
func matches(pattern, text string) []string {
	var found []string
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		found = append(found, match[1])
	}
	slices.Sort(found)
	return slices.Compact(found)
}

func read(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(content)
}

func help(t *testing.T) string { return harness.New(t, 20).Must(harness.Shim(t), "help").Stdout }

// helpFlags lists the flags in the help, without their dashes.
func helpFlags(t *testing.T) []string {
	flags := matches(`(?m)^  --([a-z-]+)`, help(t))
	require.NotEmpty(t, flags)
	return flags
}

func TestHelpManPageAndCompletionsAgreeOnFlags(t *testing.T) {
	want := helpFlags(t)
	for file, pattern := range map[string]string{
		"shim.1":                `\.TP\n\\fB--([a-z-]+)`,
		"completions/shim.bash": `--([a-z][a-z-]*)`,
		"completions/shim.zsh":  `'--([a-z-]+)=?\[`,
		"completions/shim.fish": `(?m)^complete .* -l ([a-z-]+)`,
	} {
		assert.Equal(t, want, matches(pattern, strings.ReplaceAll(read(t, file), `\-`, "-")), file)
	}
}

func TestHelpAndManPageAgreeOnVariables(t *testing.T) {
	const variable = `(SHIM_[A-Z_]+|TF_PLUGIN_WRAPPER)`
	assert.Equal(t, matches(variable, help(t)), matches(variable, read(t, "shim.1")))
}
