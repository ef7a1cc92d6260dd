package netns_test

import (
	"io"
	"os"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/netns"
)

func TestMain(m *testing.M) {
	netns.Init()
	os.Exit(m.Run())
}

func run(t *testing.T, cfg netns.Config, script string) (netns.Process, string) {
	read, write, err := os.Pipe()
	require.NoError(t, err)
	defer func() { _ = read.Close() }()
	p, err := netns.Start(cfg, "/bin/sh", []string{"sh", "-c", script}, &syscall.ProcAttr{Env: os.Environ(), Files: []uintptr{0, write.Fd(), 2}})
	require.NoError(t, write.Close())
	require.NoError(t, err)
	out, err := io.ReadAll(read)
	require.NoError(t, err)
	_, err = syscall.Wait4(p.Pid, nil, 0, nil)
	require.NoError(t, err)
	return p, string(out)
}

func TestOfflineHasOnlyLoopback(t *testing.T) {
	_, out := run(t, netns.Config{Offline: true}, "tail -n +2 /proc/self/net/route; grep -c 127.0.0.1 /proc/self/net/fib_trie")
	require.Regexp(t, `^[1-9]\n$`, out)
}

func TestTmpfsIsTheTmpdir(t *testing.T) {
	p, out := run(t, netns.Config{Tmpfs: true}, `echo "$TMPDIR" "$(stat -f -c %T "$TMPDIR")"`)
	require.Equal(t, p.TmpDir+" tmpfs\n", out)
}

func TestAFailureIsARefusalOnlyIfItIsOne(t *testing.T) {
	start := func(helper, dir, path string) error {
		_, err := netns.Start(netns.Config{Offline: true, Helper: helper}, path, []string{path}, &syscall.ProcAttr{Dir: dir})
		require.NotErrorIs(t, err, netns.ErrRefused)
		return err
	}
	require.ErrorContains(t, start("", "/missing", "/bin/true"), "the working directory /missing can't be entered")
	require.ErrorContains(t, start("/missing", "", "/bin/true"), "the isolation helper /missing does not exist")
	require.ErrorContains(t, start("/bin/true", "", "/bin/true"), "is it a shim binary")
	var pathErr *os.PathError
	require.ErrorAs(t, start("", "", "/missing"), &pathErr)
}
