package sock

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

func listen(t *testing.T) (fd int, address string) {
	address = AbstractName()
	fd, err := Listen(address, unix.SOCK_NONBLOCK)
	require.NoError(t, err)
	t.Cleanup(func() { _ = unix.Close(fd) })
	return fd, address
}

func dial(t *testing.T, address string) (int, error) {
	fd, err := New(0)
	require.NoError(t, err)
	t.Cleanup(func() { _ = unix.Close(fd) })
	return fd, Connect(fd, address)
}

func TestListenNamesTheCallThatFailed(t *testing.T) {
	fd, err := Listen(t.TempDir()+"/"+strings.Repeat("a", 108), 0)
	require.EqualError(t, err, "bind: invalid argument")
	require.Equal(t, -1, fd)
}

func TestARefusingListenerKeepsItsName(t *testing.T) {
	listener, address := listen(t)
	waiting, err := dial(t, address)
	require.NoError(t, err)
	Refuse(listener)
	n, err := unix.Read(waiting, make([]byte, 1))
	require.NoError(t, err)
	require.Zero(t, n)
	_, err = dial(t, address)
	require.ErrorIs(t, err, unix.ECONNREFUSED)
	_, err = Listen(address, 0)
	require.ErrorIs(t, err, unix.EADDRINUSE)
}

func TestCheckPeerAdmitsThisUserAndFailsClosed(t *testing.T) {
	_, address := listen(t)
	conn, err := dial(t, address)
	require.NoError(t, err)
	require.NoError(t, CheckPeer(conn, NoGroup))
	require.ErrorIs(t, CheckPeer(-1, NoGroup), unix.EBADF)
}

func TestAWaitEndsWithAnEventOrWithClose(t *testing.T) {
	waiter, err := NewWaiter()
	require.NoError(t, err)
	require.ErrorIs(t, waiter.Wait(-1, unix.EPOLLIN), unix.EBADF)
	listener, address := listen(t)
	client, err := dial(t, address)
	require.NoError(t, err)
	for range 2 { // a descriptor can be waited for again
		require.NoError(t, waiter.Wait(listener, unix.EPOLLIN))
	}
	go waiter.Close()
	require.Error(t, waiter.Wait(client, unix.EPOLLIN))
}

func TestCloseOnExecFromMarksEveryDescriptorOrFails(t *testing.T) {
	var limit unix.Rlimit
	require.NoError(t, unix.Getrlimit(unix.RLIMIT_NOFILE, &limit))
	first := int(min(limit.Cur, 20000)) - 2
	inherited := func(refused ...uint32) (open [3]bool, err error) {
		for i := range open {
			require.NoError(t, unix.Dup3(2, first-1+i, 0))
		}
		harness.Refusing(t, refused, func() { err = CloseOnExecFrom(first) })
		for i := range open {
			flags, _ := unix.FcntlInt(uintptr(first-1+i), unix.F_GETFD, 0)
			open[i] = flags == 0
			require.NoError(t, unix.Close(first-1+i))
		}
		return open, err
	}
	for _, refused := range [][]uint32{nil, {unix.SYS_CLOSE_RANGE}} {
		open, err := inherited(refused...)
		require.NoError(t, err)
		require.Equal(t, [3]bool{true, false, false}, open)
	}
	_, err := inherited(unix.SYS_CLOSE_RANGE, unix.SYS_OPENAT)
	require.ErrorContains(t, err, "without close_range or /proc")
}
