package supervisor

import (
	"bytes"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/internal/config"
	"github.com/plugin-shim/plugin-shim/internal/denial"
	"github.com/plugin-shim/plugin-shim/internal/wire"
)

func TestANewDenialIsSentAtOnceAndItsCountAtTheEnd(t *testing.T) {
	var sent bytes.Buffer
	b := newBook(&denial.Watch{Layers: []denial.Layer{{Rule: config.Rule{Denials: config.List}}}}, &sent)
	deny := func(path string) {
		b.record(denial.Use{Kind: denial.Read, What: path, Asked: path, Needs: path, Refused: true})
	}
	for range 3 {
		deny("/srv/a")
	}
	b.pluginEnded()
	deny("/srv/by-a-daemon")

	var events []string
	for line := range bytes.Lines(sent.Bytes()) {
		e, err := wire.Decode[Event](line)
		require.NoError(t, err)
		require.Len(t, e.Denials, 1)
		require.False(t, e.Listed, "there is no watcher")
		events = append(events, fmt.Sprint(e.Denials[0].What, " ", e.Denials[0].Count, " ", e.Ended))
	}
	require.Equal(t, []string{"/srv/a 1 false", "/srv/a 2 true", "/srv/by-a-daemon 1 false"}, events)
}

func TestOnlyAWatchedPolicysVariablesAreLookedFor(t *testing.T) {
	require.Equal(t, []string{"A"}, wanted(&denial.Watch{Layers: []denial.Layer{
		{Rule: config.Rule{Denials: config.Stop}, Withheld: []string{"A"}},
		{Rule: config.Rule{Denials: config.Off}, Withheld: []string{"B"}},
	}}))
}
