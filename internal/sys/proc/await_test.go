package proc

import (
	"os/exec"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

func TestBackgroundIsOverOnlyWhenItsFunctionIs(t *testing.T) {
	release := make(chan struct{})
	done := Background(func() { <-release })
	require.False(t, Closed(done))
	require.False(t, Within(time.Millisecond, done))
	close(release)
	require.True(t, Within(time.Hour, done))
	require.True(t, Closed(done))
}

func TestExitWaitsForTheProcess(t *testing.T) {
	for name, refused := range map[string][]uint32{"with a pidfd": nil, "without": {unix.SYS_PIDFD_OPEN}} {
		t.Run(name, func(t *testing.T) {
			cmd := exec.Command("sleep", "0.05")
			require.NoError(t, cmd.Start())
			if refused != nil {
				go func() { _ = cmd.Wait() }() // without a pidfd, a zombie counts as running
			}
			harness.Refusing(t, refused, func() { AwaitExit(cmd.Process.Pid) })
			reaped, err := unix.Wait4(cmd.Process.Pid, nil, unix.WNOHANG, nil)
			require.True(t, reaped == cmd.Process.Pid || err != nil, "it still runs")
			AwaitExit(cmd.Process.Pid) // returns for one that is gone
		})
	}
}
