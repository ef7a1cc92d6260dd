package notice

import (
	"errors"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/sys/sock"
	"github.com/plugin-shim/plugin-shim/internal/sys/wire"
)

// Line is a launch's own connection to the watcher. The wrapper and the keeper
// share it, so its end tells the watcher that the launch is over, even if they
// were killed. The zero value stands for none, and drops what it is given.
type Line struct{ FD, Launch int }

// Open returns the zero Line if there is no watcher: a plugin does not depend on one.
func Open(address string, launch int) Line {
	fd, err := dial(address)
	if err != nil {
		return Line{}
	}
	return Line{FD: fd, Launch: launch}
}

// Post sends a short notice, and never waits.
func (l Line) Post(n Notice) {
	if l.FD == 0 {
		return
	}
	var rights []byte
	if n.Hold != "" {
		rights = unix.UnixRights(n.File)
	}
	n.Launch = l.Launch
	_ = unix.Sendmsg(l.FD, append(wire.Encode(n), '\n'), rights, nil, unix.MSG_NOSIGNAL)
}

// Close closes this process's end.
func (l Line) Close() {
	if l.FD != 0 {
		_ = unix.Close(l.FD)
	}
}

// Send returns once the watcher has dealt with the notice, so that its text
// comes before whatever the host says next.
func Send(address string, n Notice) error {
	fd, err := dial(address)
	if err != nil {
		return err
	}
	conn := os.NewFile(uintptr(fd), "notice")
	defer func() { _ = conn.Close() }()
	_ = conn.SetDeadline(time.Now().Add(5 * time.Second))
	if _, err := conn.Write(wire.Encode(n)); err != nil {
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
		return 0, errors.New("there is no watcher")
	}
	fd, err := sock.New(unix.SOCK_NONBLOCK)
	if err != nil {
		return 0, err
	}
	err = sock.Connect(fd, address)
	if err == nil {
		err = sock.CheckPeer(fd, sock.NoGroup) // anyone can take the name of a watcher that is gone
	}
	if err != nil {
		_ = unix.Close(fd)
	}
	return fd, err
}
