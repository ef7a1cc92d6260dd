package harness

import (
	"io"
	"os"
	"strconv"
	"strings"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// RunThroughCrash is Run for a host whose only provider makes the file "crashing"
// and then panics. The host must not log to its stderr.
//
// A host reads a provider's stack trace in the background, and may exit before it
// has all of it. So the host's stderr starts full, which stops it at its error
// message, and is read only once it has collected the provider's process.
// go-plugin does that after it has read the provider's stderr to the end.
func (b *Box) RunThroughCrash(argv ...string) Result {
	b.T.Helper()
	stderr, theirs, err := os.Pipe()
	require.NoError(b.T, err)
	defer func() { _ = stderr.Close() }()
	capacity, err := unix.FcntlInt(theirs.Fd(), unix.F_GETPIPE_SZ, 0)
	require.NoError(b.T, err)
	_, err = theirs.Write(make([]byte, capacity))
	require.NoError(b.T, err)

	var stdout strings.Builder
	host := b.Command(argv...)
	host.Stdout, host.Stderr = &stdout, theirs
	require.NoError(b.T, host.Start())
	require.NoError(b.T, theirs.Close())
	Eventually(b.T, "the provider never crashes", func() bool { return os.Remove(b.Path("crashing")) == nil })
	Eventually(b.T, "the host never collects its provider", func() bool { return !hasChild(host.Process.Pid) })

	printed, err := io.ReadAll(stderr)
	require.NoError(b.T, err)
	_ = host.Wait()
	return Result{stdout.String(), string(printed[capacity:]), host.ProcessState.ExitCode()}
}

// hasChild counts zombies too.
func hasChild(parent int) bool {
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil && ProcInt(pid, "PPid") == parent {
			return true
		}
	}
	return false
}
