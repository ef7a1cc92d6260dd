package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/policy"
)

// largeRule returns a rule of nearly size bytes, whose last entry is "last". format has a number for each other entry.
func largeRule(format string, size int) string {
	var rule strings.Builder
	rule.WriteString("match = '*'\nread = [")
	for i := 0; rule.Len() < size-300; i++ {
		fmt.Fprintf(&rule, "'"+format+"',", i)
	}
	return rule.String() + "'last']"
}

func TestARuleMayBeAsLargeAsAPolicy(t *testing.T) {
	t.Parallel()
	b := harness.NewAs(t, harness.Unprivileged(), 40)
	tf := harness.NewTerraform(t)
	b.Write("last", "the last entry")
	b.Write("unlisted", "private")
	b.InitWith(tf, `data "local_file" "f" { filename = "last" }
output "text" { value = data.local_file.f.content }`, "local")
	mode := withPolicy(b, largeRule(strings.Repeat("d", 100)+"/%d", policy.MaxSize))
	r := b.Must(b.Shim(mode, tf, "plan", "-no-color")...)
	require.Contains(t, r.Stdout, "the last entry")
	require.Empty(t, r.Stderr)

	r = scriptUnder(b, "cat last; env | grep -c SETTINGS; cat unlisted", mode...)
	require.Equal(t, "the last entry0\n", r.Stdout)
	require.Contains(t, r.Text(), "denied reading "+b.Path("unlisted"))
}

func TestARuleThatExpandsPastTheKernelsLimitIsRefusedWithTheReason(t *testing.T) {
	t.Parallel()
	b := harness.New(t, 40)
	b.Setenv("LONG=" + strings.Repeat("d", 4000))
	r := scriptUnder(b, "echo started", withPolicy(b, largeRule("$LONG/%d", 32<<10))...)
	require.NotZero(t, r.Status)
	require.Empty(t, r.Stdout)
	require.Regexp(t, `shim: .*its rule takes \d+ KiB once the paths are expanded, .*list directories`, r.Stderr)
}
