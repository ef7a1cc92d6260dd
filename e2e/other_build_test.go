package e2e

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

// A packaged link may be of one build, and a script's shim of another.
func TestARunInsideAnotherBuildsRunNeverFailsOpen(t *testing.T) {
	t.Parallel()
	this, rebuilt := harness.Shim(t), rebuiltShim(t)
	for name, pair := range map[string][2]string{
		"a rebuild inside":         {this, rebuilt},
		"the last release inside":  {this, harness.Released(t)},
		"the first release inside": {this, harness.FirstRelease.Shim(t)},
		"the last release outside": {harness.Released(t), this},
	} {
		b := harness.New(t, 150)
		inner := []string{pair[1], "run", "--host=fake", "--", harness.Fake(t), "host", harness.Fake(t)}
		for _, prefix := range [][]string{nil, {"env", "-i"}} {
			nested := func(outer ...string) harness.Result {
				return b.Run(slices.Concat([]string{pair[0], "run"}, outer, []string{"--"}, prefix, inner)...)
			}
			for _, strict := range [][]string{
				withPolicy(b, `match = "*"`), {"--offline=*"}, {"--tmpfs"}, {"--wrapper=/usr/bin/env"},
			} {
				r := nested(strict...)
				require.Equal(t, 125, r.Status, "%s, %s: %s", name, strict, r.Stderr)
				require.Contains(t, r.Stderr, "another build of shim", name)
				require.Empty(t, r.Stdout, name)
			}
			r := nested("--follow")
			require.Zero(t, r.Status, "%s: %s", name, r.Stderr)
			require.Contains(t, r.Stderr, "going on as --no-wrap", name)
			require.Contains(t, r.Stdout, "ok\n", name)
		}
	}
}

func TestTheLastReleasesWrapperInsideAnIsolatingRunStartsNothing(t *testing.T) {
	t.Parallel()
	b := harness.New(t, 150)
	r := b.Run(b.Shim(withPolicy(b, `match = "*"`), harness.Released(t), "wrap", "touch", "ran")...)
	require.Equal(t, 125, r.Status, r.Stderr)
	require.NoFileExists(t, b.Path("ran"))
}
