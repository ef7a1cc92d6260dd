package proxy

import (
	"fmt"
	"io"
	"net"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/harness"
)

// tunnelled returns the far ends of a connection that goes through a proxy.
func tunnelled(t *testing.T) (client, server *net.TCPConn) {
	back := listen(t, harness.ServerIP+":443")
	client = start(t, nil).send(connect(back.Addr().String())).(*net.TCPConn)
	accepted, err := back.Accept()
	require.NoError(t, err)
	require.NoError(t, accepted.SetDeadline(time.Now().Add(time.Minute)))
	_, err = io.ReadFull(client, make([]byte, len("HTTP/1.1 200 OK\r\n\r\n")))
	require.NoError(t, err)
	return client, accepted.(*net.TCPConn)
}

// bytesRead is how many bytes this process has read. Spliced ones don't count.
func bytesRead(t *testing.T) (count int) {
	text, err := os.ReadFile("/proc/self/io")
	require.NoError(t, err)
	_, err = fmt.Sscanf(string(text), "rchar: %d", &count)
	require.NoError(t, err)
	return count
}

func TestATunnelIsSplicedAndOutlastsAnUrgentByte(t *testing.T) {
	if harness.InOwnNetwork(t) {
		return
	}
	client, server := tunnelled(t)
	raw, err := client.SyscallConn()
	require.NoError(t, err)
	require.NoError(t, raw.Control(func(fd uintptr) { require.NoError(t, unix.Send(int(fd), []byte("ab!"), unix.MSG_OOB)) }))
	_, err = client.Write([]byte("cd"))
	require.NoError(t, err)
	require.NoError(t, client.CloseWrite())
	got, err := io.ReadAll(server)
	require.NoError(t, err)
	require.Equal(t, "abcd", string(got))

	const size = 8 << 20
	before := bytesRead(t)
	go func() { _, _ = server.Write(make([]byte, size)); _ = server.Close() }()
	n, err := io.Copy(io.Discard, client)
	require.NoError(t, err)
	require.EqualValues(t, size, n)
	require.Less(t, bytesRead(t)-before-size, size/2, "the proxy has read what it should splice")
}

func TestATunnelCopiesWhileEveryPipeIsTaken(t *testing.T) {
	if harness.InOwnNetwork(t) {
		return
	}
	for range cap(pipes) {
		pipes <- struct{}{}
	}
	client, server := tunnelled(t)
	go func() { _, _ = server.Write(make([]byte, 1<<20)); _ = server.Close() }()
	n, err := io.Copy(io.Discard, client)
	require.NoError(t, err)
	require.EqualValues(t, 1<<20, n)
}

func TestAResetEndsATunnel(t *testing.T) {
	if harness.InOwnNetwork(t) {
		return
	}
	client, server := tunnelled(t)
	require.NoError(t, server.SetLinger(0))
	require.NoError(t, server.Close())
	_, err := client.Read(make([]byte, 1))
	require.Equal(t, io.EOF, err)
}
