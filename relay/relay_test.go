package relay

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/sys/sock"
)

type rig struct {
	*Relay
	front  string
	server *net.UnixListener
	idles  *atomic.Int64
}

func start(t *testing.T, cfg Config) *rig {
	back, front := sock.AbstractName(), sock.AbstractName()
	server, err := net.ListenUnix("unix", &net.UnixAddr{Name: back})
	require.NoError(t, err)
	cfg.Listener, err = sock.Listen(front, unix.SOCK_NONBLOCK)
	require.NoError(t, err)
	before := cfg.Connect
	cfg.Connect = func(fd int) error {
		if before != nil {
			if err := before(fd); err != nil {
				return err
			}
		}
		return sock.Connect(fd, back)
	}
	idles := &atomic.Int64{}
	cfg.Progress = func(Stats) { idles.Add(1) }
	r, err := Start(cfg)
	require.NoError(t, err)
	t.Cleanup(func() { r.Close(); _ = server.Close() })
	return &rig{r, front, server, idles}
}

func (r *rig) dial(t *testing.T) *net.UnixConn {
	c, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: r.front})
	require.NoError(t, err)
	require.NoError(t, c.SetDeadline(time.Now().Add(time.Minute)))
	t.Cleanup(func() { _ = c.Close() })
	return c
}

func (r *rig) pair(t *testing.T) (client, server *net.UnixConn) {
	client = r.dial(t)
	server, err := r.server.AcceptUnix()
	require.NoError(t, err)
	require.NoError(t, server.SetDeadline(time.Now().Add(time.Minute)))
	t.Cleanup(func() { _ = server.Close() })
	return client, server
}

// transfer sends seeded bytes in writes of random sizes, half-closes, and
// checks what arrives.
func transfer(t *testing.T, from, to *net.UnixConn, seed byte, size int) {
	source := rand.NewChaCha8([32]byte{seed})
	data := make([]byte, size)
	_, _ = source.Read(data)
	go func() {
		rng := rand.New(source)
		for rest := data; len(rest) > 0; {
			n, err := from.Write(rest[:min(len(rest), 1+rng.IntN(1<<rng.IntN(20)))])
			if !assert.NoError(t, err) {
				break
			}
			rest = rest[n:]
		}
		assert.NoError(t, from.CloseWrite())
	}()
	got, err := io.ReadAll(to)
	assert.NoError(t, err)
	assert.True(t, bytes.Equal(data, got), "sent %d bytes, got %d others", size, len(got))
}

// stall writes until every buffer on the way is full, and returns how much. They
// are when the socket takes nothing even after the relay has found no more to do.
func (r *rig) stall(t *testing.T, c *net.UnixConn) (total int) {
	conn, err := c.SyscallConn()
	require.NoError(t, err)
	chunk := make([]byte, 256<<10)
	fill := func() (written int) {
		require.NoError(t, conn.Control(func(fd uintptr) {
			for n := 0; n >= 0; n, _ = unix.Write(int(fd), chunk) {
				written += n
			}
		}))
		return written
	}
	for n := fill(); n > 0; n = fill() {
		total += n
		// The first may be of a round that began before the write.
		for before := r.idles.Load(); r.idles.Load() < before+2; time.Sleep(3 * lull) {
			r.wakeLoop()
		}
	}
	return total
}

func TestEveryByteIsSplicedAndHalfClosesPass(t *testing.T) {
	require.NoError(t, CheckSplice())
	r := start(t, Config{})
	client, server := r.pair(t)
	transfer(t, client, server, 1, 16<<20)
	transfer(t, server, client, 2, 8<<20)
	client, server = r.pair(t)
	transfer(t, server, client, 3, 1)
	transfer(t, client, server, 4, 1<<20)
	<-r.Drain()
	require.Equal(t, Stats{Spliced: 25<<20 + 1}, r.Close())
}

func TestConcurrentStreamsStayApartAndLeakNothing(t *testing.T) {
	descriptors := func() int {
		fds, err := os.ReadDir("/proc/self/fd")
		require.NoError(t, err)
		return len(fds)
	}
	before := descriptors()
	t.Run("streams", func(t *testing.T) {
		r := start(t, Config{})
		var wg sync.WaitGroup
		for i := range byte(40) {
			client, server := r.pair(t)
			wg.Add(1)
			go func() { defer wg.Done(); transfer(t, client, server, i, int(i)*20_000) }()
			wg.Add(1)
			go func() { defer wg.Done(); transfer(t, server, client, i+100, 1<<20) }()
		}
		wg.Wait()
	})
	require.Equal(t, before, descriptors())
}

func TestPeersThatNeverReadStopNobodyElseAndLoseNothing(t *testing.T) {
	r := start(t, Config{})
	stalled := map[*net.UnixConn]int{}
	for range maxPipes + 2 {
		client, server := r.pair(t)
		stalled[server] = r.stall(t, client)
		require.NoError(t, client.Close())
	}
	client, server := r.pair(t)
	transfer(t, client, server, 1, 4<<20)
	require.NoError(t, client.Close())

	drained := r.Drain()
	for server, sent := range stalled {
		got, err := io.Copy(io.Discard, server)
		require.NoError(t, err)
		require.EqualValues(t, sent, got)
	}
	<-drained
	require.GreaterOrEqual(t, r.Close().Copied, int64(4<<20), "with every pipe taken, the relay copies")
}

func TestAWriterLearnsThatTheReaderLeft(t *testing.T) {
	var told atomic.Int32
	r := start(t, Config{ServerClosed: func() { told.Add(1) }})
	client, server := r.pair(t)
	r.stall(t, client)
	_, err := server.Write([]byte("last words"))
	require.NoError(t, err)
	require.NoError(t, server.Close())

	_, err = client.Write(make([]byte, 16<<20))
	require.True(t, errors.Is(err, unix.EPIPE) || errors.Is(err, unix.ECONNRESET), err)
	require.EqualValues(t, 1, told.Load())
	got, _ := io.ReadAll(client)
	require.Equal(t, "last words", string(got))
	<-r.Drain()
}

func TestAFullBacklogIsWaitedOut(t *testing.T) {
	refusals := 5
	r := start(t, Config{Connect: func(int) error {
		if refusals--; refusals >= 0 {
			return unix.EAGAIN
		}
		return nil
	}})
	for seed := range byte(2) {
		client, server := r.pair(t)
		transfer(t, client, server, seed, 1000)
	}
}

func TestARefusedClientNeverReachesTheServer(t *testing.T) {
	troubles := make(chan error, 9)
	r := start(t, Config{
		Admit:   func(int) error { return os.ErrPermission },
		Connect: func(int) error { t.Error("dialled the server"); return nil },
		Trouble: func(err error) { troubles <- err },
	})
	for range 3 {
		_, err := r.dial(t).Read(make([]byte, 1))
		require.ErrorIs(t, err, io.EOF)
	}
	require.Len(t, troubles, 1)
}
