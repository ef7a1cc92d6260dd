package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

// The host takes all the processes that the limit leaves, and meanwhile gives the watcher work.
func TestAThreadLimitRefusesTheStartOrSparesTheHost(t *testing.T) {
	t.Parallel()
	var refused, spared int
	for tasks := 8; tasks <= 26; tasks++ {
		b := harness.NewAs(t, harness.SoleUser(t, 40100+tasks), 40) // the zombies of an earlier round would count
		b.Setenv("GOMAXPROCS=2", "SHIM_LOG=error", "SHIM_HOST=fake",
			"SHIM_POLICY="+b.Write("policy.toml", "version = 1\n[[plugin]]\nmatch = '*'\n"))
		launch := fmt.Sprintf("%[1]s host %[1]s & ", harness.Fake(t))
		host := b.Script("host", "echo began\n("+strings.Repeat(launch, 6)+"wait) >/dev/null 2>&1\nexit 0")
		r := b.Run(append([]string{"prlimit", fmt.Sprint("--nproc=", tasks)}, b.Shim(nil, host)...)...)
		if r.Status == 125 {
			refused++
			assert.Empty(t, r.Stdout)
			assert.Regexp(t, fmt.Sprintf(`^shim: .* was not started.*ulimit -u is %d.*\nshim: hint: .*\n$`, tasks), r.Stderr)
		} else {
			spared++
			assert.Equal(t, "began\n", r.Stdout)
			// A shell that can't fork exits with 2.
			assert.Contains(t, []int{0, 2}, r.Status, "killed at %d: %s", tasks, r.Stderr)
		}
	}
	require.NotZero(t, refused)
	require.NotZero(t, spared)
}
