package relay

import (
	"io"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

// carried returns the far ends of a TCP connection that goes through a new relay.
func carried(t *testing.T) (r *Relay, client, server *net.TCPConn) {
	r, err := Start(Config{Listener: -1, Trouble: func(err error) { t.Error(err) }})
	require.NoError(t, err)
	listener, err := net.ListenTCP("tcp4", nil)
	require.NoError(t, err)
	t.Cleanup(func() { r.Close(); _ = listener.Close() })
	pair := func() (int, *net.TCPConn) {
		near, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
		require.NoError(t, err)
		require.NoError(t, unix.Connect(near, &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}, Port: listener.Addr().(*net.TCPAddr).Port}))
		require.NoError(t, unix.SetNonblock(near, true))
		far, err := listener.AcceptTCP()
		require.NoError(t, err)
		require.NoError(t, far.SetDeadline(time.Now().Add(time.Minute)))
		return near, far
	}
	a, client := pair()
	b, server := pair()
	r.Carry(a, b, false)
	return r, client, server
}

func TestACarriedPairIsSplicedAndOutlastsAnUrgentByte(t *testing.T) {
	if harness.InOwnNetwork(t) {
		return
	}
	r, client, server := carried(t)
	raw, err := client.SyscallConn()
	require.NoError(t, err)
	require.NoError(t, raw.Control(func(fd uintptr) { require.NoError(t, unix.Send(int(fd), []byte("ab!"), unix.MSG_OOB)) }))
	_, err = client.Write([]byte("cd"))
	require.NoError(t, err)
	require.NoError(t, client.CloseWrite())
	got, err := io.ReadAll(server)
	require.NoError(t, err)
	require.Equal(t, "abcd", string(got))

	go func() { _, _ = server.Write(make([]byte, 8<<20)); _ = server.Close() }()
	n, err := io.Copy(io.Discard, client)
	require.NoError(t, err)
	require.EqualValues(t, 8<<20, n)
	<-r.Drain()
	require.Greater(t, r.Close().Spliced, int64(4<<20))
}

func TestAResetEndsACarriedPair(t *testing.T) {
	if harness.InOwnNetwork(t) {
		return
	}
	r, client, server := carried(t)
	require.NoError(t, server.SetLinger(0))
	require.NoError(t, server.Close())
	_, err := client.Read(make([]byte, 1))
	require.Equal(t, io.EOF, err)
	<-r.Drain()
}
