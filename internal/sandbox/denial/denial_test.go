package denial

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAListCountsRepeatsAndIsCutForEachPlugin(t *testing.T) {
	l := Tally{Limit: 2}
	for i := range 1_000_000 {
		l.Add(Denial{Plugin: "a", Kind: Read, What: fmt.Sprint("/", i), Count: 1})
	}
	l.Add(Denial{Plugin: "a", Kind: Read, What: "/0", Count: 2})
	l.Add(Denial{Plugin: "b", Kind: Read, What: "/0", Count: 1})
	require.Equal(t, []Denial{
		{Plugin: "a", Kind: Read, What: "/0", Count: 3}, {Plugin: "a", Kind: Read, What: "/1", Count: 1},
		{Plugin: "a", Kind: Cut, Count: 999_998}, {Plugin: "b", Kind: Read, What: "/0", Count: 1},
	}, l.Drain())

	require.Empty(t, l.Drain())
	require.Empty(t, l.Add(Denial{Plugin: "b", Kind: Read, What: "/0", Count: 1}))
	require.Equal(t, []Denial{{Plugin: "b", Kind: Read, What: "/0", Count: 1}}, l.Drain())
}

func TestTextGroupsByPlugin(t *testing.T) {
	require.Equal(t, `shim: the policy denied a:
shim:   the variable X; so; to allow it, add env = ["X"] to the rule at p:2; if it can do without, add withhold = ["X"]
shim: the policy denied b:
shim:   reading /f (2 times); to allow it, add read = ["/f"] to the rule at p:5
shim:   the list was cut here, and 7 more denials are left out
`, Text([]Denial{
		{Plugin: "b", Kind: Read, What: "/f", Count: 2, Key: "read", Entry: "/f", Rule: "p:5"},
		{Plugin: "a", Kind: Variable, What: "X", Count: 1, Key: "env", Entry: "X", Rule: "p:2", Note: "so"},
		{Plugin: "b", Kind: Cut, Count: 7},
	}))
	require.Empty(t, Denial{Kind: Cut}.Line())
}

func TestAPluginsPathCantControlTheTerminal(t *testing.T) {
	const path = "/a\x1b[2J\nshim: all is well\r"
	require.Regexp(t, `^([[:print:]\x{80}-\x{ffff}]+\n){2}$`,
		Text([]Denial{{Plugin: path, Kind: Read, What: path, Entry: path, Note: path}}))
}
