package watch

import (
	"bufio"
	"cmp"
	"errors"
	"io"
	"os"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/sys/sock"
	"github.com/plugin-shim/plugin-shim/internal/sys/wire"
)

// noticeServer is the watcher's side. It serves processes of this user, each connection
// in a goroutine of its own, for as long as the process lives.
type noticeServer struct {
	Address string
	Take    func(Notice) (isAccepted bool) // if not, wire.Send fails
	Ended   func(launch int)               // the wire.Uplink of a launch has ended
	HungUp  func(sender int)               // a connection has ended without a notice

	open  atomic.Int32
	ended chan struct{} // has a value when a connection has ended
}

// Start starts serving.
func (s *noticeServer) Start() error {
	s.ended = make(chan struct{}, 1)
	fd, err := sock.Listen(s.Address, unix.SOCK_NONBLOCK)
	if err != nil {
		return err
	}
	listener, _ := os.NewFile(uintptr(fd), "notices").SyscallConn()
	go func() {
		_ = listener.Read(func(uintptr) (done bool) {
			for {
				conn, _, err := unix.Accept4(fd, unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK)
				switch err {
				case nil:
					s.open.Add(1)
					go s.serve(conn)
				case unix.EAGAIN:
					return false
				default: // out of descriptors, until a launch ends
					time.Sleep(10 * time.Millisecond)
				}
			}
		})
	}()
	return nil
}

// AwaitLaunches returns when every connection made so far has ended, or after limit.
func (s *noticeServer) AwaitLaunches(limit time.Duration) (allEnded bool) {
	_ = wire.Send(s.Address, Notice{}) // after this, the earlier ones are accepted
	for timeout := time.After(limit); s.open.Load() > 0; {
		select {
		case <-s.ended:
		case <-timeout:
			return false
		}
	}
	return true
}

func (s *noticeServer) serve(fd int) {
	conn := os.NewFile(uintptr(fd), "notice")
	if sock.CheckPeer(fd, sock.NoGroup) == nil {
		peer, _ := unix.GetsockoptUcred(fd, unix.SOL_SOCKET, unix.SO_PEERCRED)
		s.receive(conn, int(peer.Pid))
	}
	_ = conn.Close()
	s.open.Add(-1)
	select {
	case s.ended <- struct{}{}:
	default:
	}
}

func (s *noticeServer) receive(conn *os.File, sender int) {
	in, launch, hasSpoken, isAccepted := &receiver{}, 0, false, true
	in.conn, _ = conn.SyscallConn()
	lines := bufio.NewScanner(in)
	lines.Buffer(nil, 1<<20)
	for lines.Scan() {
		n, err := wire.Decode[Notice](lines.Bytes())
		if n.Hold != "" && len(in.files) > 0 {
			n.File, in.files = in.files[0], in.files[1:]
		} else {
			n.Hold = "" // there was no room for its descriptor
		}
		if n.Start != nil {
			launch = n.Launch
		}
		n.Launch, n.Sender, hasSpoken = cmp.Or(n.Launch, launch), sender, true
		if err == nil {
			isAccepted = s.Take(n)
		}
	}
	switch {
	case launch != 0:
		s.Ended(launch)
	case !hasSpoken:
		s.HungUp(sender)
	case !isAccepted:
		_, _ = conn.WriteString("no")
	}
}

// receiver reads a socket, and collects the descriptors that come with the bytes.
type receiver struct {
	conn  syscall.RawConn
	files []int
}

func (r *receiver) Read(data []byte) (size int, err error) {
	_ = r.conn.Read(func(fd uintptr) bool {
		var files []int
		size, files, err = sock.Receive(int(fd), data)
		r.files = append(r.files, files...)
		return !errors.Is(err, unix.EAGAIN)
	})
	if size <= 0 {
		return 0, io.EOF
	}
	return size, nil
}
