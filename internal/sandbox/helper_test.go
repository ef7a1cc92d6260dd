package sandbox

import (
	"cmp"
	"io"
	"os"
	"runtime"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/netns"
)

// The parent-death signal and the capabilities belong to the first thread.
func init() { runtime.LockOSThread() }

// start returns the pid and the tmpfs of a program in namespaces. The test binary is the helper, unless shim is set.
func start(shim string, cfg netns.Config, attr syscall.ProcAttr, argv ...string) (pid int, tmpfs string, err error) {
	forkExec := func(path string, argv []string, attr *syscall.ProcAttr) (int, error) {
		pid, err = syscall.ForkExec(path, argv, attr)
		return pid, err
	}
	orders := HelperOrders{Namespaces: &cfg, Path: argv[0], Args: argv}
	tmpfs, err = StartHelper(forkExec, cmp.Or(shim, "/proc/self/exe"), orders, attr)
	return pid, tmpfs, err
}

func TestMain(m *testing.M) {
	if len(os.Args) > 1 && os.Args[1] == HelperCommand {
		_ = HelperMain(os.Args[2:], nil)
	}
	os.Exit(m.Run())
}

func run(t *testing.T, cfg netns.Config, script string) (tmpfs, output string) {
	read, write, err := os.Pipe()
	require.NoError(t, err)
	defer func() { _ = read.Close() }()
	attr := syscall.ProcAttr{Env: os.Environ(), Files: []uintptr{0, write.Fd(), 2}}
	pid, tmpfs, err := start("", cfg, attr, "/bin/sh", "-c", script)
	require.NoError(t, write.Close())
	require.NoError(t, err)
	out, err := io.ReadAll(read)
	require.NoError(t, err)
	_, err = syscall.Wait4(pid, nil, 0, nil)
	require.NoError(t, err)
	return tmpfs, string(out)
}

func TestOfflineHasOnlyLoopback(t *testing.T) {
	_, out := run(t, netns.Config{Offline: true},
		"tail -n +2 /proc/self/net/route; grep -c 127.0.0.1 /proc/self/net/fib_trie")
	require.Regexp(t, `^[1-9]\n$`, out)
}

func TestTmpfsIsTheTmpdir(t *testing.T) {
	tmpfs, out := run(t, netns.Config{Tmpfs: true}, `echo "$TMPDIR" "$(stat -f -c %T "$TMPDIR")"`)
	require.Equal(t, tmpfs+" tmpfs\n", out)
}

func TestAFailureIsARefusalOnlyIfItIsOne(t *testing.T) {
	fails := func(helper, dir, path string) error {
		_, _, err := start(helper, netns.Config{Offline: true}, syscall.ProcAttr{Dir: dir}, path)
		require.NotErrorIs(t, err, netns.ErrRefused)
		return err
	}
	require.ErrorContains(t, fails("", "/missing", "/bin/true"), "the working directory /missing can't be entered")
	require.ErrorContains(t, fails("/missing", "", "/bin/true"), "the isolation helper /missing does not exist")
	require.ErrorContains(t, fails("/bin/true", "", "/bin/true"), "is it a shim binary")
	var pathErr *os.PathError
	require.ErrorAs(t, fails("", "", "/missing"), &pathErr)
}

func TestAnyErrorOfTheNamespacesIsAFailure(t *testing.T) {
	require.Equal(t, report{Call: "mount", Errno: syscall.EPERM}, notEntered(os.NewSyscallError("mount", syscall.EPERM)))
	for _, err := range []error{io.EOF, syscall.EPERM, os.NewSyscallError("mount", io.EOF)} {
		require.EqualError(t, notEntered(err).Problem, err.Error())
	}
}
