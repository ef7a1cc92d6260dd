package finding

import (
	"errors"
	"fmt"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAWrappedFindingKeepsItsRemedyStatusAndKind(t *testing.T) {
	inner := &Finding{Cause: "a\x1b[2J\nb", Remedy: "do this", Status: StatusNotFound, Kind: ErrNotFound}
	err := fmt.Errorf("outer: %w", inner)
	require.ErrorIs(t, err, ErrNotFound)
	require.Equal(t, "shim: warning: outer: a\\u001b[2J b\nshim: hint: do this\n", Warning(err))
	_, _, status := Split(err)
	require.Equal(t, 127, status)
}

func TestAnyOtherErrorIsShimsOwnFailure(t *testing.T) {
	cause, remedy, status := Split(errors.New("plain"))
	require.Equal(t, "plain  125", fmt.Sprint(cause, " ", remedy, " ", status))
	require.Equal(t, [2]int{137, 3}, [2]int{ExitStatus(syscall.WaitStatus(syscall.SIGKILL)), ExitStatus(3 << 8)})
}
