package compat

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

// linkDir returns a directory with a link to the shim for each host.
func linkDir(b *harness.Box, hosts ...program) string {
	dir := b.Root + "/links"
	for _, host := range hosts {
		symlink(b, harness.Shim(b.T), dir+"/"+host.file)
	}
	return dir
}

func TestTerragruntStartsALink(t *testing.T) {
	t.Parallel()
	for _, engine := range []program{terraform13, openTofu} {
		t.Run(engine.file, func(t *testing.T) {
			t.Parallel()
			count := func(prefix func(b *harness.Box, argv []string) []string) int {
				b := harness.New(t, longTmp)
				j := terragruntApply(b, engine, linkDir(b, engine)+":")
				launches := recordLaunches(b)
				j.check(b.Run(prefix(b, j.argv)...))
				j.checkLaunches(t, launches())
				awaitCleanTmp(b)
				return len(launches())
			}
			plain := count(func(_ *harness.Box, argv []string) []string { return argv })
			nested := count(func(b *harness.Box, argv []string) []string { return b.Shim(nil, argv...) })
			assert.Equal(t, plain, nested, "a run inside a run should wrap each plugin once")
		})
	}
}

// Terraform 0.11 finds itself again, for its real process and for its
// provisioners, while a link of its name comes first on PATH.
func TestLinkToAHostThatExecutesItself(t *testing.T) {
	t.Parallel()
	b := harness.New(t, longTmp)
	j := legacyApply(b, terraform011)
	b.Setenv("PATH=" + linkDir(b, terraform011) + ":" + terraform011.dir(t) + ":/usr/bin:/bin")
	launches := recordLaunches(b)
	j.check(b.Run(append([]string{"env", "terraform"}, j.argv[1:]...)...))
	j.checkLaunches(t, launches())
	awaitCleanTmp(b)
}
