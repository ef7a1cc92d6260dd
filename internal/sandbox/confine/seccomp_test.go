package confine

import (
	"runtime"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"golang.org/x/sys/unix"
)

func TestABlockOfAnyLengthIsSkippedWhole(t *testing.T) {
	for _, length := range []int{1, 255, 256, 600} {
		done := make(chan struct{})
		go func() {
			defer close(done)
			runtime.LockOSThread() // and never unlocked, so that the filtered thread ends here
			assert.NoError(t, unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
			block := append(slices.Repeat(steps(load(numberAt)), length-1), fail(unix.EDOM))
			_, err := install(0, append(when(load(numberAt), unix.SYS_GETCWD, block...), accept))
			assert.NoError(t, err)
			_, err = unix.Getcwd(make([]byte, 4096))
			assert.Equal(t, unix.EDOM, err, length)
			assert.NoError(t, unix.Uname(new(unix.Utsname)), length)
		}()
		<-done
	}
}
