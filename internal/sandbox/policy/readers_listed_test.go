package policy

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTheManualListsEveryBuiltInVariable(t *testing.T) {
	page, err := exec.Command("sh", "-c", `cat "$(dirname "$(go env GOMOD)")/docs/built-in.md"`).Output()
	require.NoError(t, err)
	missing := func(name string) bool { return !strings.Contains(string(page), "`"+name+"`") }
	for _, name := range slices.Concat(base(), families(), certificateVariables) {
		assert.False(t, missing(name), "docs/built-in.md should list %s", name)
	}
	for source, globs := range providers {
		row := "None"
		if globs != "" {
			row = "`" + strings.ReplaceAll(globs, " ", "` `") + "`"
		}
		assert.True(t, slices.ContainsFunc(strings.Split(string(page), "\n"), func(line string) bool {
			return strings.Contains(line, " "+source) && strings.HasSuffix(line, "| "+row+" |")
		}), "docs/built-in.md should have the row | %s | %s |", source, row)
	}
}
