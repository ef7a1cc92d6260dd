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
	"github.com/plugin-shim/plugin-shim/internal/launch/options"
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

var commands = []string{"run", "env", "wrap", "doctor"}

func help(t *testing.T, command string) string {
	return harness.New(t, 20).Must(harness.Shim(t), command, "--help").Stdout
}

// helpFlags lists the flags in the help of some commands, sorted and without repeats.
func helpFlags(t *testing.T, commands ...string) []string {
	var text string
	for _, command := range commands {
		text += help(t, command)
	}
	flags := matches(`(?m)^  (--[a-z-]+)`, text)
	require.NotEmpty(t, flags)
	return flags
}

// manPage returns the man page's source, with plain hyphens.
func manPage(t *testing.T) string { return strings.ReplaceAll(read(t, "shim.1"), `\-`, "-") }

func TestEachHelpListsTheFlagsThatItsCommandTakes(t *testing.T) {
	candidates := helpFlags(t, commands...)
	for _, f := range options.Flags {
		candidates = append(candidates, "--"+f.Name)
	}
	b := harness.New(t, 20)
	for _, command := range commands {
		listed := helpFlags(t, command)
		for _, flag := range candidates {
			taken := b.Run(harness.Shim(t), command, flag+"=true", "--help").Status == 0
			assert.Equal(t, taken, slices.Contains(listed, flag), "%s %s", command, flag)
		}
	}
}

// The man page lists the flags under headings such as "For run and wrap".
func TestTheManPageListsEachCommandsFlags(t *testing.T) {
	_, options, _ := strings.Cut(manPage(t), "\n.SH OPTIONS\n")
	options, _, _ = strings.Cut(options, "\n.SH ")
	for _, command := range commands {
		var text string
		for _, section := range strings.Split(options, ".SS For ")[1:] {
			if heading, _, _ := strings.Cut(section, "\n"); strings.Contains(heading, command) {
				text += section
			}
		}
		assert.Equal(t, helpFlags(t, command), matches(`\.TP\n\\fB(--[a-z-]+)`, text), command)
	}
}

// TestCompletionsInRealShells also checks which command each flag is offered for.
func TestTheCompletionsHaveEveryFlag(t *testing.T) {
	want := helpFlags(t, commands...)
	for file, pattern := range map[string]string{
		"completions/shim.bash": `(--[a-z][a-z-]*)`,
		"completions/shim.zsh":  `'(--[a-z-]+)=?\[`,
		"completions/shim.fish": `(?m)^complete .* (--[a-z-]+)`,
	} {
		assert.Equal(t, want, matches(pattern, strings.ReplaceAll(read(t, file), " -l ", " --")), file)
	}
}

func TestHelpAndManPageAgreeOnVariables(t *testing.T) {
	const variable = `(SHIM_[A-Z_]+|TF_PLUGIN_WRAPPER)`
	options, _, _ := strings.Cut(manPage(t), "\n.SH POLICY\n")
	assert.Equal(t, matches(variable, help(t, "run")), matches(variable, options))
}
