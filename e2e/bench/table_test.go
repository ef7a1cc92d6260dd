// Package bench measures the shim beside its alternatives. Each benchmark takes
// its contestants in turn, round after round, and prints medians and ratios.
package bench

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"testing"
	"text/tabwriter"

	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

var (
	rounds    = flag.Int("rounds", 41, "how often each contestant is measured")
	otherShim = flag.String("other-shim", os.Getenv("OTHER_SHIM"),
		"the absolute `path` of one more shim binary for the plans and launches")
)

// build is a shim binary that takes part.
type build struct{ name, path string }

// The names of this source's binary, and of the one that it must be no slower than.
const thisBuild, lastRelease = "shim", "last release"

// builds returns this source's binary, and then those that it is compared with.
func builds(t testing.TB) []build {
	all := []build{{thisBuild, harness.Shim(t)}, {lastRelease, harness.Released(t)}}
	if *otherShim != "" {
		require.True(t, filepath.IsAbs(*otherShim), "the other shim needs an absolute path")
		all = append(all, build{"other shim", *otherShim})
	}
	return all
}

// withPolicy names the contestant that is a build under benchPolicy.
func withPolicy(build string) string { return build + " --policy" }

// policyNames names each build under benchPolicy.
func policyNames(t testing.TB) (names []string) {
	for _, build := range builds(t) {
		names = append(names, withPolicy(build.name))
	}
	return names
}

func TestMain(m *testing.M) { harness.Main(m) }

// samples are the measurements of one quantity, by contestant.
type samples map[string][]float64

// order shuffles the contestants. Its seed is new in each run, so that no order favours one of them run after run.
var order = sync.OnceValue(func() *rand.Rand {
	seed, err := strconv.ParseUint(os.Getenv("SEED"), 10, 64)
	if err != nil {
		seed = uint64(rand.Uint32())
	}
	fmt.Printf("\nThe order of the turns is that of SEED=%d\n", seed)
	return rand.New(rand.NewPCG(seed, 0))
})

// interleave measures each contestant n times, in a new order each round, so
// that a busy moment of the machine falls on all alike.
func interleave(n int, names []string, measure func(name string)) {
	for range n {
		for _, i := range order().Perm(len(names)) {
			measure(names[i])
		}
	}
}

func (s samples) add(name string, value float64) { s[name] = append(s[name], value) }

func quantile(values []float64, q float64) float64 {
	return slices.Sorted(slices.Values(values))[int(q*float64(len(values)-1)+0.5)]
}

// print shows each median and the middle half of the samples, and the same of
// the ratios to subject. A ratio is taken within a round, so drift cancels.
func (s samples) print(title string, names []string, subject string) {
	fmt.Printf("\n%s\n", title)
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprintf(table, "  \tmedian\tquartiles\t%s ÷ this\tquartiles\n", subject)
	for _, name := range names {
		if values := s[name]; len(values) > 0 {
			ratios := make([]float64, len(values))
			for round, value := range values {
				ratios[round] = s[subject][round] / value
			}
			_, _ = fmt.Fprintf(table, "  %s\t%s\t%s\n", name, spread("%.4g", values), spread("%.3f", ratios))
		}
	}
	_ = table.Flush()
}

func spread(format string, values []float64) string {
	return fmt.Sprintf(format+"\t"+format+"–"+format,
		quantile(values, 0.5), quantile(values, 0.25), quantile(values, 0.75))
}
