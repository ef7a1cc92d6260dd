// Package notice carries messages to the watcher, from wrappers and from the
// watchers of inner runs. A wrapper's own stderr ends in the host's debug log,
// so the watcher, which has the stderr that `shim run` was given, prints on its
// behalf. It also keeps the run's accounts.
package notice

import (
	"encoding/json"
	"errors"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/sock"
)

// Notice is one message. Any part may be missing.
type Notice struct {
	Text string `json:",omitempty"` // for the user's screen
	Once bool   `json:",omitempty"` // don't show the same Text again

	Launch int      // the number of the launch that the rest concerns
	Start  *Start   `json:",omitempty"`
	Usage  *Usage   `json:",omitempty"`
	Inner  *Summary `json:",omitempty"`

	// Files are descriptors for the watcher to keep open: the listener if
	// Start.Listener is set, and then the directory's lock if Start.Dir is.
	Files []int `json:"-"`
}

// Start is what a wrapper says once its plugin runs.
type Start struct {
	Matched   []string // patterns of --offline
	Confined  bool
	Listener  bool
	Base, Dir string // the real path that holds its private directory, and that one's name
}

// Usage is what is known so far of a launch. Each figure only ever grows.
type Usage struct {
	Start        time.Duration // until the handshake; 0 if there was none
	CPU          time.Duration
	PeakMemory   int64
	RelayedBytes int64
	Failed       bool
	Killed       bool // the wrapper was
	Ended        bool
}

// Summary is what a whole run came to.
type Summary struct {
	Plugins  []Plugin
	Matched  []string
	Confined []string
	// Incomplete says that some launches may have passed another watcher, which
	// did not report them.
	Incomplete bool
	// RootStatus is set by an inner run that had replaced the outer run's process.
	RootStatus *int `json:",omitempty"`
}

// Plugin is one row of the report. Its JSON is an interface: fields may only be added.
type Plugin struct {
	Name            string  `json:"name"`
	Launches        int     `json:"launches"`
	Failures        int     `json:"failures"`
	StartSeconds    float64 `json:"start_seconds"`
	CPUSeconds      float64 `json:"cpu_seconds"`
	PeakMemoryBytes int64   `json:"peak_memory_bytes"`
	RelayedBytes    int64   `json:"relayed_bytes"`
}

const (
	maxSize  = 1 << 20
	maxFiles = 2
	patience = 5 * time.Second
)

// Serve calls take for each notice from a process of this user, one at a time
// and in the order of their sending, for as long as the process lives.
func Serve(address string, take func(Notice)) error {
	listener, err := sock.Listen(address, unix.SOCK_NONBLOCK)
	if err != nil {
		return err
	}
	waiter, err := sock.NewWaiter()
	if err != nil {
		_ = unix.Close(listener)
		return err
	}
	go func() {
		defer func() { _ = unix.Close(listener) }()
		for waiter.Wait(listener, unix.EPOLLIN) == nil {
			conn, _, err := unix.Accept4(listener, unix.SOCK_CLOEXEC)
			if errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EINTR) {
				continue
			} else if err != nil {
				return
			}
			if sock.CheckPeer(conn, sock.NoGroup) == nil {
				if n, ok := receive(conn); ok {
					take(n)
				}
			}
			_ = unix.Close(conn)
		}
	}()
	return nil
}

func receive(conn int) (n Notice, ok bool) {
	_ = unix.SetsockoptTimeval(conn, unix.SOL_SOCKET, unix.SO_RCVTIMEO, &unix.Timeval{Sec: 1})
	var text []byte
	chunk, control := make([]byte, 4096), make([]byte, unix.CmsgSpace(4*maxFiles))
	for len(text) < maxSize {
		size, controlSize, _, _, err := unix.Recvmsg(conn, chunk, control, unix.MSG_CMSG_CLOEXEC)
		if errors.Is(err, unix.EINTR) {
			continue
		} else if size <= 0 {
			break
		}
		text = append(text, chunk[:size]...)
		if messages, _ := unix.ParseSocketControlMessage(control[:controlSize]); len(messages) > 0 {
			n.Files, _ = unix.ParseUnixRights(&messages[0])
		}
	}
	return n, json.Unmarshal(text, &n) == nil
}

// Post sends a notice without waiting for the watcher.
func Post(address string, n Notice) error { return send(address, n, false) }

// Send returns once the watcher has dealt with the notice, so that its text
// comes before whatever the host says next.
func Send(address string, n Notice) error { return send(address, n, true) }

func send(address string, n Notice, wait bool) error {
	if address == "" {
		return errors.New("there is no watcher")
	}
	text, err := json.Marshal(n)
	if err != nil {
		return err
	}
	fd, err := sock.New(unix.SOCK_NONBLOCK)
	if err != nil {
		return err
	}
	sent := 0
	// Anyone can take the name of a watcher that is gone.
	if err = sock.Connect(fd, address); err == nil && sock.CheckPeer(fd, sock.NoGroup) != nil {
		err = errors.New("another user has the watcher's address")
	} else if err == nil {
		var rights []byte
		if len(n.Files) > 0 {
			rights = unix.UnixRights(n.Files...)
		}
		sent, err = unix.SendmsgN(fd, text, rights, nil, unix.MSG_NOSIGNAL)
	}
	if err != nil || !wait && sent == len(text) {
		_ = unix.Close(fd)
		return err
	}
	conn := os.NewFile(uintptr(fd), "notice")
	defer func() { _ = conn.Close() }()
	_ = conn.SetDeadline(time.Now().Add(patience))
	if sent < len(text) {
		if _, err := conn.Write(text[sent:]); err != nil {
			return err
		}
	}
	_ = unix.Shutdown(fd, unix.SHUT_WR)
	_, err = io.ReadAll(conn)
	return err
}
