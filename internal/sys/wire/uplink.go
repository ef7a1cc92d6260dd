package wire

import (
	"errors"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/sys/sock"
)

// This file takes a message from any of a run's processes up to its watcher.

// Uplink is a lasting connection to the watcher. The watcher waits for its end, which comes even if the
// processes that share it are killed. nil stands for none, and drops what it is given.
type Uplink struct{ FD int }

// OpenUplink returns nil if there is no watcher: a plugin does not depend on one.
func OpenUplink(address string) *Uplink {
	fd, err := dial(address)
	if err != nil {
		return nil
	}
	return &Uplink{fd}
}

// Post sends a short message with these descriptors, and never waits.
func Post[T any](l *Uplink, message T, files ...int) {
	if l == nil {
		return
	}
	var rights []byte
	if len(files) > 0 {
		rights = unix.UnixRights(files...)
	}
	_ = unix.Sendmsg(l.FD, append(Encode(message), '\n'), rights, nil, unix.MSG_NOSIGNAL)
}

// Close closes this process's end.
func (l *Uplink) Close() {
	if l != nil {
		_ = unix.Close(l.FD)
	}
}

// Send returns once the watcher has dealt with the message, so that its text
// comes before whatever the host says next.
func Send[T any](address string, message T) error {
	fd, err := dial(address)
	if err != nil {
		return err
	}
	conn := os.NewFile(uintptr(fd), "watcher")
	defer func() { _ = conn.Close() }()
	_ = conn.SetDeadline(time.Now().Add(sendTimeout))
	if _, err := conn.Write(Encode(message)); err != nil {
		return err
	}
	_ = unix.Shutdown(fd, unix.SHUT_WR)
	reply, err := io.ReadAll(conn)
	if len(reply) > 0 {
		return errors.New("the run has ended")
	}
	return err
}

func dial(address string) (int, error) {
	if address == "" {
		return -1, errors.New("there is no watcher")
	}
	fd, err := sock.New(unix.SOCK_NONBLOCK)
	if err != nil {
		return -1, err
	}
	err = sock.Connect(fd, address)
	if err == nil {
		err = sock.CheckPeer(fd, sock.NoGroup) // anyone can take the name of a watcher that is gone
	}
	if err != nil {
		_ = unix.Close(fd)
		return -1, err
	}
	return fd, nil
}

// sendTimeout keeps a watcher that is stopped from holding up a plugin for good.
const sendTimeout = 5 * time.Second
