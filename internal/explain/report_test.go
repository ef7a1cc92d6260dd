package explain

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/internal/launch"
)

func TestOnlyALaunchThatNeverServedOrThatCrashedIsAFailure(t *testing.T) {
	l := NewLedger()
	for _, heard := range [][]launch.Usage{
		{{Start: time.Second}, {CPU: time.Second}}, {{Start: time.Second}, {Failed: true}}, {},
	} {
		number := l.Begin("a", true)
		for _, usage := range heard {
			l.Add(number, &Launched{}, &usage)
		}
	}
	l.End(l.Begin("described", false))
	s, silent := l.Close()
	require.Len(t, s.Plugins, 1)
	require.Equal(t, [3]int{3, 2, 1}, [3]int{s.Plugins[0].Launches, s.Plugins[0].Failures, silent})
	require.Equal(t, 1.0, s.Plugins[0].CPUSeconds)
}

func TestPeaksAddUpOnlyLaunchesThatOverlap(t *testing.T) {
	l := NewLedger()
	for _, span := range []Span{
		{Name: "a", From: 0, To: 10, PeakMemory: 1}, {Name: "a", From: 5, To: 20, PeakMemory: 2},
		{Name: "a", From: 10, To: 30, PeakMemory: 4}, {Name: "b", From: 0, To: 30, PeakMemory: 8},
	} {
		l.HandedOver()
		l.AddRun(Summary{Spans: []Span{span}}) // each from a run of its own
	}
	s, _ := l.Close()
	require.False(t, s.Incomplete)
	require.Equal(t, []Figures{
		{Name: "a", PeakProcesses: 2, PeakTotalMemoryBytes: 6}, {Name: "b", PeakProcesses: 1, PeakTotalMemoryBytes: 8},
	}, s.Plugins)
}

func TestALongRunKeepsABoundedNumberOfSpans(t *testing.T) {
	l := NewLedger()
	for range 2 * maxSpans {
		l.End(l.Begin("a", true))
	}
	s, _ := l.Close()
	require.Less(t, len(s.Spans), maxSpans)
	require.Equal(t, 2*maxSpans, s.Plugins[0].Launches)
}

func TestTheFileHasDenialsAndSaysWhenTheyWereCut(t *testing.T) {
	name := filepath.Join(t.TempDir(), "report.json")
	file, err := CreateReport(name)
	require.NoError(t, err)
	require.NoError(t, WriteReport(file, []Figures{{Name: "a"}},
		[]DenialRow{{Plugin: "a", Kind: "read", What: "/x", Count: 2}, {Plugin: "a", IsCut: true}}))
	text, err := os.ReadFile(name)
	require.NoError(t, err)
	require.JSONEq(t, `{"plugins": [{"name": "a", "launches": 0, "failures": 0, "start_seconds": 0, "cpu_seconds": 0,
		"peak_memory_bytes": 0, "relayed_bytes": 0,
		"peak_processes": 0, "peak_total_memory_bytes": 0,
		"denials": [{"kind": "read", "what": "/x", "count": 2}], "denials_cut": true}]}`, string(text))
}

func TestOnlyARegularFileTakesAReport(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, syscall.Mkfifo(dir+"/fifo", 0o600))
	require.NoError(t, os.Symlink("target", dir+"/link"))
	for _, name := range []string{"fifo", "link", "missing/report", "."} {
		_, err := CreateReport(dir + "/" + name)
		require.Error(t, err, name)
	}
	require.NoFileExists(t, dir+"/target")
}
