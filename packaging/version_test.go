//go:build packaging

package packaging

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

const commit = "git commit --quiet --allow-empty --message=More"

func TestEachCommitHasOneVersionAndIsAnUpgrade(t *testing.T) {
	t.Parallel()
	harness.Need(t, "git")
	dpkg, rpm := harness.Need(t, "dpkg"), harness.Need(t, "rpm")
	b := developer(t)
	for _, file := range []string{"packaging/version", "packaging/archived", ".gitattributes"} {
		b.Write(file, read(t, "../"+file))
	}
	b.Write("cmd/shim/version.txt", "0.1.0~\n")
	describe := func(dir string) string { return strings.TrimSpace(b.Must(dir + "/packaging/version").Stdout) }

	assert.Equal(t, "0.1.0~devel", describe("."), "outside git")
	b.Must("sh", "-ec", "git init --quiet; git add --all")
	assert.Equal(t, "0.1.0~devel", describe("."), "before the first commit")

	last := "0.1.0~20260101000000.gfffffff"
	for minute, step := range [][2]string{
		{commit + "; git tag various", "0.1.0~20260131120000.gID"},
		{"git tag v0.1.0", "0.1.0"},
		{commit, "0.1.0+20260131120200.gID"},
		{commit, "0.1.0+20260131120300.gID"},
		{"git tag v0.1.1-rc.1", "0.1.1~rc.1"},
		{commit, "0.1.1~rc.1+20260131120500.gID"},
		{"git tag v0.1.1-rc.2", "0.1.1~rc.2"},
		{"git tag v0.1.1", "0.1.1"},
	} {
		b.Setenv(fmt.Sprintf("GIT_COMMITTER_DATE=2026-01-31T13:%02d:00+01:00", minute))
		b.Must("sh", "-ec", step[0]+"; rm -rf unpacked; git archive --prefix=unpacked/ HEAD | tar -x")
		want := strings.Replace(step[1], "ID", b.Must("git", "rev-parse", "HEAD").Stdout[:7], 1)
		assert.Equal(t, want, describe("."))
		assert.Equal(t, want, describe("unpacked"), "from git archive, inside another repository")
		b.Must(dpkg, "--compare-versions", last, "lt", want)
		compare := fmt.Sprintf("%%{lua:print(rpm.vercmp(%q, %q))}", last, want)
		assert.Equal(t, "-1\n", b.Must(rpm, "--eval", compare).Stdout, want)
		last = want
	}

	b.Setenv("VERSION=v9.9.9-rc.1")
	assert.Equal(t, "9.9.9~rc.1", describe("."))
	b.Setenv("VERSION=9.9; true")
	assert.Contains(t, b.Run("packaging/version").Stderr, "is not a version")
}

// A flake and a shallow clone see no tags, and rely on what the source records.
func TestTheSourceRecordsTheLastRelease(t *testing.T) {
	t.Parallel()
	recorded := strings.TrimSpace(read(t, "../cmd/shim/version.txt"))
	release := strings.TrimRight(recorded, "~+")
	current := strings.TrimSpace(developer(t).Must(harness.Root() + "/packaging/version").Stdout)
	assert.True(t, current == release || strings.HasPrefix(current, recorded),
		"the version is %s, so cmd/shim/version.txt can't say %s", current, recorded)
}
