package watch

import (
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/internal/explain"
	"github.com/plugin-shim/plugin-shim/internal/launch"
	"github.com/plugin-shim/plugin-shim/internal/sys/sock"
	"github.com/plugin-shim/plugin-shim/internal/sys/wire"
)

func serve(t *testing.T) (s *noticeServer, taken chan Notice, ended chan int) {
	taken, ended = make(chan Notice, 10), make(chan int, 10)
	s = &noticeServer{
		Address: sock.AbstractName(), Take: func(n Notice) bool { taken <- n; return n.Text != "late" },
		Ended: func(launch int) { ended <- launch },
	}
	require.NoError(t, s.Start())
	return s, taken, ended
}

func TestSendReturnsOnceTheNoticeIsDealtWith(t *testing.T) {
	s, taken, _ := serve(t)
	require.NoError(t, wire.Send(s.Address, Notice{Text: "caf\xe9\n"}))
	require.Len(t, taken, 1)
	require.Equal(t, "caf\xe9\n", (<-taken).Text)
}

func TestALineCarriesADescriptorAndItsEndEndsTheWait(t *testing.T) {
	s, taken, ended := serve(t)
	dir, err := os.Open(t.TempDir())
	require.NoError(t, err)
	line := wire.OpenUplink(s.Address)
	wire.Post(line, Notice{Launch: 7, Start: &explain.Launched{}, Hold: dir.Name()}, int(dir.Fd()))
	n := <-taken
	sent, _ := dir.Stat()
	got, _ := os.NewFile(uintptr(n.File), "").Stat()
	require.True(t, os.SameFile(sent, got))

	go line.Close()
	s.AwaitLaunches(time.Hour) // the test would time out if this waited for the limit
	require.Len(t, ended, 1)
	require.Equal(t, 7, <-ended)
}

func TestASenderLearnsThatTheRunHasEnded(t *testing.T) {
	s, _, _ := serve(t)
	require.Error(t, wire.Send(s.Address, Notice{Text: "late"}))
}

func TestNothingDependsOnAWatcher(t *testing.T) {
	for _, address := range []string{"", sock.AbstractName()} {
		require.Error(t, wire.Send(address, Notice{}))
		require.Zero(t, wire.OpenUplink(address))
	}
}

func TestAKeepersNewsIsAboutTheLaunchOfItsLine(t *testing.T) {
	s, taken, _ := serve(t)
	line := wire.OpenUplink(s.Address)
	defer line.Close()
	wire.Post(line, Notice{Launch: 7, Start: &explain.Launched{}})
	PostUsage(line.FD, launch.Usage{PeakMemory: 1})
	<-taken
	require.Equal(t, Notice{Launch: 7, Usage: &launch.Usage{PeakMemory: 1}, Sender: os.Getpid()}, <-taken)
}
