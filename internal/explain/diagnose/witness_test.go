package diagnose

import (
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/internal/launch/handshake"
	"github.com/plugin-shim/plugin-shim/internal/sys/finding"
)

// follow returns a witness, and what that tells.
func follow(t *testing.T, expected handshake.Expected) (*Witness, chan error) {
	told := make(chan error, 1)
	w := Follow(Plugin{File: "/missing/plugin", Expected: expected, Tell: func(err error) { told <- err }})
	t.Cleanup(w.StopWaiting)
	return w, told
}

func TestAnExitInMidRunIsExplainedByItsLastTellingLine(t *testing.T) {
	crash := func(status int, output ...string) error {
		w, told := follow(t, handshake.Expected{Timeout: time.Hour})
		require.NoError(t, w.Announced(handshake.Line{Core: "1"}))
		for _, chunk := range output {
			w.RecordOutput([]byte(chunk), true)
		}
		w.Crashed(syscall.WaitStatus(status << 8))
		close(told)
		return <-told
	}
	noise := strings.Repeat("[ERROR] an earlier error\n", 1000)
	err := crash(1, noise, `{"@level":"info","@mess`, `age":"no vm manager"}`+"\n", "[DEBUG] closing\n")
	require.ErrorContains(t, err, "plugin exited with status 1 while in use, saying: no vm manager;")
	require.ErrorContains(t, crash(3), "plugin exited with status 3 while in use;")
	require.NoError(t, crash(130), "the host reports Ctrl-C")
}

func TestAPluginWithoutAHandshakeIsNamed(t *testing.T) {
	_, told := follow(t, handshake.Expected{Timeout: time.Millisecond})
	require.ErrorIs(t, <-told, finding.ErrNoHandshake)
}

func TestOnlyAnObsoleteHandshakeIsRefused(t *testing.T) {
	w, told := follow(t, handshake.Expected{Timeout: time.Hour, Versions: "5,6"})
	require.ErrorContains(t, w.Announced(handshake.Line{App: "5"}), "too old")
	require.NoError(t, w.Announced(handshake.Line{Core: "1", App: "4"}))
	require.ErrorContains(t, <-told, "speaks plugin protocol 4")
}

func TestOnlyATLSAlertIsARefusal(t *testing.T) {
	w, told := follow(t, handshake.Expected{Timeout: time.Hour, BreaksTLS: true})
	require.False(t, w.Answered([]byte{22, 3, 3, 0, 2, 2, 40}))
	require.True(t, w.Answered([]byte{21, 3, 3, 0, 2, 2, 40}))
	require.ErrorContains(t, <-told, "(alert 40), and GODEBUG")
}
