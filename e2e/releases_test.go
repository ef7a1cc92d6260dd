package e2e

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/internal/harness"
)

// Runs nest across releases: a packaged link may be of one, and a script's shim of another.
func TestRunsNestWithTheLastReleaseBothWays(t *testing.T) {
	t.Parallel()
	for name, shims := range map[string][2]string{"old in new": {harness.Shim(t), harness.Released(t)}, "new in old": {harness.Released(t), harness.Shim(t)}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b, tf := harness.New(t, 150), harness.Terraform(t)
			b.InitWith(tf, probe("net", reachOut(b)+`; echo "$WRAPPED"`), "external")
			b.Write("outer/main.tf", provisioner("inner", fmt.Sprintf(`command = "cd .. && %s run %s apply -auto-approve"`, shims[1], tf)))
			b.Must(tf, "-chdir=outer", "init", "-plugin-dir="+harness.LocalProvider(t))
			patterns := []string{"terraform-provider-external*"}
			if name == "old in new" {
				patterns = append(patterns, "hashicorp/external", "terraform-provider-external")
			}
			for _, pattern := range patterns {
				outer := []string{shims[0], "run", "--offline", pattern, "--wrapper", b.Script("wrapper", `WRAPPED=x$WRAPPED exec "$@"`), "--"}
				for way, inner := range map[string][]string{
					"directly":         {shims[1], "run", "--", tf},
					"with env -i":      {"env", "-i", "CHECKPOINT_DISABLE=1", "PATH=/usr/bin:/bin", shims[1], "run", "--", tf},
					"by a provisioner": {tf, "-chdir=outer"},
				} {
					b.Must("rm", "-f", "outer/terraform.tfstate")
					b.Must(slices.Concat(outer, inner, apply)...)
					require.Equal(t, "offline\nx", probed(b, "net"), "%s, %s", way, pattern)
				}
			}
			b.RequireNoSurvivors()
		})
	}
}

func TestTheLastReleaseRefusesToRunUnderAPolicy(t *testing.T) {
	t.Parallel()
	b := harness.New(t, 40)
	for _, prefix := range [][]string{nil, {"env", "-i"}} {
		r := b.Run(b.Shim(withPolicy(b, `match = "*"`), append(prefix, harness.Released(t), "run", "touch", "ran")...)...)
		require.Equal(t, 125, r.Status)
		require.Contains(t, r.Stderr, "has a policy and this shim is too old to enforce it")
		require.NoFileExists(t, b.Path("ran"))
	}
}

func TestAPlanThatTheLastReleaseSavedStillApplies(t *testing.T) {
	t.Parallel()
	b, tf := harness.New(t, 150), harness.Terraform(t)
	b.InitWith(tf, probe("path", `f=$(mktemp); echo saved >"$f"; printf %s "$f"`)+`resource "local_file" "copy" {
  filename = "copy"
  source   = base64decode(data.external.path.result.out)
}`, "external", "local")
	b.Must(harness.Released(t), "run", tf, "plan", "-out=saved")
	b.Must(b.Shim(nil, tf, "apply", "saved")...)
	require.Equal(t, "saved\n", b.Read("copy"))
}
