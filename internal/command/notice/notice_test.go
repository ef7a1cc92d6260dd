package notice

import (
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/internal/explain/report"
	"github.com/plugin-shim/plugin-shim/internal/launch"
	"github.com/plugin-shim/plugin-shim/internal/sys/sock"
	"github.com/plugin-shim/plugin-shim/internal/sys/uplink"
)

func serve(t *testing.T) (s *Server, taken chan Notice, ended chan int) {
	taken, ended = make(chan Notice, 10), make(chan int, 10)
	s = &Server{
		Address: sock.AbstractName(), Take: func(n Notice) { taken <- n }, Ended: func(launch int) { ended <- launch },
	}
	require.NoError(t, s.Start())
	return s, taken, ended
}

func TestSendReturnsOnceTheNoticeIsDealtWith(t *testing.T) {
	s, taken, _ := serve(t)
	require.NoError(t, uplink.Send(s.Address, Notice{Text: "caf\xe9\n"}))
	require.Len(t, taken, 1)
	require.Equal(t, "caf\xe9\n", (<-taken).Text)
}

func TestALineCarriesADescriptorAndItsEndEndsTheWait(t *testing.T) {
	s, taken, ended := serve(t)
	dir, err := os.Open(t.TempDir())
	require.NoError(t, err)
	line := uplink.Open(s.Address)
	uplink.Post(line, Notice{Launch: 7, Start: &report.Start{}, Hold: dir.Name()}, int(dir.Fd()))
	n := <-taken
	sent, _ := dir.Stat()
	got, _ := os.NewFile(uintptr(n.File), "").Stat()
	require.True(t, os.SameFile(sent, got))

	go line.Close()
	s.AwaitLaunches(time.Hour) // the test would time out if this waited for the limit
	require.ElementsMatch(t, []int{0, 7}, []int{<-ended, <-ended})
}

func TestASenderLearnsThatTheRunHasEnded(t *testing.T) {
	s, _, _ := serve(t)
	s.Closed.Store(true)
	require.Error(t, uplink.Send(s.Address, Notice{Text: "late"}))
}

func TestNothingDependsOnAWatcher(t *testing.T) {
	for _, address := range []string{"", sock.AbstractName()} {
		require.Error(t, uplink.Send(address, Notice{}))
		require.Zero(t, uplink.Open(address))
	}
}

func TestAKeepersNewsIsAboutTheLaunchOfItsLine(t *testing.T) {
	s, taken, _ := serve(t)
	line := uplink.Open(s.Address)
	defer line.Close()
	uplink.Post(line, Notice{Launch: 7, Start: &report.Start{}})
	PostUsage(line.FD, launch.Usage{PeakMemory: 1})
	<-taken
	require.Equal(t, Notice{Launch: 7, Usage: &launch.Usage{PeakMemory: 1}}, <-taken)
}
