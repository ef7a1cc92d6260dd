package supervisor

import (
	"os"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// askedFor is not on a stack, which may move.
var askedFor unix.Rlimit

// Root in a container can't raise a hard limit, so no audit can be shown to see that everywhere.
func TestOnlyAHigherHardLimitNeedsPrivilege(t *testing.T) {
	var now unix.Rlimit
	require.NoError(t, unix.Getrlimit(unix.RLIMIT_NOFILE, &now))
	at := uint64(uintptr(unsafe.Pointer(&askedFor)))
	raises := func(number int64, args ...uint64) bool {
		a := &attempt{tid: os.Getpid(), number: number, isNative: true}
		copy(a.args[:], args)
		return raisesHardLimit(a)
	}
	for hard, want := range map[uint64]bool{now.Max - 1: false, now.Max: false, now.Max + 1: true} {
		askedFor.Max = hard
		require.Equal(t, want, raises(unix.SYS_SETRLIMIT, unix.RLIMIT_NOFILE, at))
		require.Equal(t, want, raises(unix.SYS_PRLIMIT64, 0, unix.RLIMIT_NOFILE, at))
		require.False(t, raises(unix.SYS_PRLIMIT64, 0, unix.RLIMIT_NOFILE, 0, at), "it only reads")
	}
}
