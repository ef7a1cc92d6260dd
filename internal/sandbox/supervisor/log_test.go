package supervisor

import (
	"bytes"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/internal/sandbox/denial"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/policy"
	"github.com/plugin-shim/plugin-shim/internal/sys/wire"
)

func TestANewDenialIsSentAtOnceAndItsCountAtTheEnd(t *testing.T) {
	var sent bytes.Buffer
	b := newDenialLog(&denial.Plugin{Layers: []denial.Layer{{Rule: policy.Rule{Denials: policy.List}}}}, &sent)
	deny := func(path string) {
		b.record(0, denial.Use{Kind: denial.Read, What: path, Asked: path, Needs: path, Refused: true})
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
