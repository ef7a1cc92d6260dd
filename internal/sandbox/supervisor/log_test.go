package supervisor

import (
	"bytes"
	"fmt"
	"io"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/internal/sandbox/denial"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/policy"
	"github.com/plugin-shim/plugin-shim/internal/sys/wire"
)

func TestANewDenialIsSentAtOnceAndItsCountAtTheEnd(t *testing.T) {
	var sent bytes.Buffer
	plugin := &denial.Supervised{Layers: []denial.Layer{{Rule: policy.Rule{Denials: policy.List}}}}
	b := newDenialLog(plugin, &sent, func(string, News) error { return io.EOF })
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
		e, err := wire.Decode[event](line)
		require.NoError(t, err)
		if e.Ended {
			events = append(events, "ended")
			continue
		}
		require.Len(t, e.News.Denials, 1)
		events = append(events, fmt.Sprint(e.News.Denials[0].What, " ", e.News.Denials[0].Count))
	}
	require.Equal(t, []string{"/srv/a 1", "/srv/a 2", "ended", "/srv/by-a-daemon 1"}, events)
}
