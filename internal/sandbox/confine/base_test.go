package confine

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTheManualListsEveryPathOfTheBase(t *testing.T) {
	page, err := exec.Command("sh", "-c", `cat "$(dirname "$(go env GOMOD)")/docs/built-in.md"`).Output()
	require.NoError(t, err)
	for _, path := range slices.Concat(baseReadable, baseDevices) {
		assert.True(t, strings.Contains(string(page), "`"+path+"`"), "docs/built-in.md should list %s", path)
	}
}
