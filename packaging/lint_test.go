//go:build packaging

package packaging

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

func TestLintian(t *testing.T) {
	t.Parallel()
	r := harness.NewAs(t, harness.Unprivileged(), 20).Must(harness.Need(t, "lintian"),
		"--fail-on=error,warning", "--display-info", debFile(t, "amd64"), debFile(t, "arm64"))
	assert.NotContains(t, r.Stdout, "unused-override")
}

func TestRpmlint(t *testing.T) {
	t.Parallel()
	r := harness.New(t, 20).Must(harness.Need(t, "rpmlint"),
		"--strict", "--rpmlintrc", harness.Root()+"/packaging/rpmlintrc", rpmFile(t, "amd64"), rpmFile(t, "arm64"))
	assert.Contains(t, r.Stdout, "2 packages and 0 specfiles checked; 0 errors, 0 warnings")
}
