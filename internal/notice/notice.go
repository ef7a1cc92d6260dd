// Package notice carries a line from a wrapper to the user's screen. A
// wrapper's own stderr ends in the host's debug log, so the watcher, which has
// the stderr that `shim run` was given, prints on its behalf.
package notice

import (
	"errors"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/sock"
)

const (
	maxSize  = 8 << 10
	patience = time.Second
)

// Serve calls show for each notice from a process of this user, for as long as
// the process lives. It returns the address to send to.
func Serve(show func(text string)) (string, error) {
	address := sock.AbstractName()
	listener, err := sock.Listen(address, 0)
	if err != nil {
		return "", err
	}
	go func() {
		defer func() { _ = unix.Close(listener) }()
		for {
			fd, _, err := unix.Accept4(listener, unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK)
			if errors.Is(err, unix.EINTR) {
				continue
			} else if err != nil {
				return
			}
			conn := os.NewFile(uintptr(fd), "notice")
			if sock.CheckPeer(fd, sock.NoGroup) == nil {
				_ = conn.SetDeadline(time.Now().Add(patience))
				if text, err := io.ReadAll(io.LimitReader(conn, maxSize)); err == nil {
					show(string(text))
				}
			}
			_ = conn.Close()
		}
	}()
	return address, nil
}

// Send returns once the text has been shown, so that it comes before whatever
// the host says next.
func Send(address, text string) error {
	fd, err := sock.New(unix.SOCK_NONBLOCK)
	if err != nil {
		return err
	}
	err = sock.Connect(fd, address)
	conn := os.NewFile(uintptr(fd), "notice")
	defer func() { _ = conn.Close() }()
	if err != nil {
		return err
	}
	_ = conn.SetDeadline(time.Now().Add(patience))
	if _, err := conn.WriteString(text[:min(len(text), maxSize)]); err != nil {
		return err
	}
	_ = unix.Shutdown(fd, unix.SHUT_WR)
	_, err = io.ReadAll(conn)
	return err
}
