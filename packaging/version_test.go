//go:build packaging

package packaging

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

func TestVersion(t *testing.T) {
	t.Parallel()
	harness.Need(t, "git")
	dpkg := harness.Need(t, "dpkg")
	b := developer(t)
	b.Setenv("GIT_COMMITTER_DATE=2026-01-31T13:00:00+01:00")
	script := b.Write("packaging/version", read(t, "version"))
	describe := func() string { return strings.TrimSpace(b.Must(script).Stdout) }

	assert.Equal(t, "0.1.0~devel", describe(), "outside git")
	b.Must("git", "init", "--quiet")
	assert.Equal(t, "0.1.0~devel", describe(), "before the first commit")

	b.Must("git", "commit", "--quiet", "--allow-empty", "--message=One")
	b.Must("git", "tag", "various")
	untagged := describe()
	assert.Equal(t, "0.1.0~20260131120000.g"+b.Must("git", "rev-parse", "HEAD").Stdout[:7], untagged)

	b.Must("git", "tag", "v0.1.0-rc.1")
	candidate := describe()
	assert.Equal(t, "0.1.0~rc.1", candidate)
	b.Must("git", "tag", "v0.1.0")
	assert.Equal(t, "0.1.0", describe())
	b.Must(dpkg, "--compare-versions", untagged, "lt", candidate)
	b.Must(dpkg, "--compare-versions", candidate, "lt", describe())

	nested := b.Write("unpacked/packaging/version", read(t, "version"))
	assert.Equal(t, "0.1.0~devel\n", b.Must(nested).Stdout, "inside another repository")
}
