// Package sock makes unix stream sockets as bare descriptors, which a fork can
// inherit and the relay can splice.
package sock

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"unsafe"

	"golang.org/x/sys/unix"
)

// New returns a socket that is not yet bound or connected. flags is 0 or
// unix.SOCK_NONBLOCK.
func New(flags int) (int, error) {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|flags, 0)
	return fd, os.NewSyscallError("socket", err)
}

// Pair returns two connected sockets, or -1 twice. flags is as for New.
func Pair(flags int) (ours, theirs int, err error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|flags, 0)
	if err != nil {
		return -1, -1, os.NewSyscallError("socketpair", err)
	}
	return pair[0], pair[1], nil
}

// Close closes those descriptors that are not -1.
func Close(fds ...int) {
	for _, fd := range fds {
		if fd >= 0 {
			_ = unix.Close(fd)
		}
	}
}

// Receive reads bytes, and the few descriptors that may come with them.
func Receive(fd int, data []byte) (size int, files []int, err error) {
	control := make([]byte, unix.CmsgSpace(16*4))
	size, controlSize, _, _, err := unix.Recvmsg(fd, data, control, unix.MSG_CMSG_CLOEXEC)
	if messages, _ := unix.ParseSocketControlMessage(control[:controlSize]); len(messages) > 0 {
		files, _ = unix.ParseUnixRights(&messages[0])
	}
	return size, files, err
}

// Listen listens on a path, or on an abstract name that starts with '@'.
func Listen(address string, flags int) (int, error) {
	fd, err := New(flags)
	if err != nil {
		return -1, err
	}
	err = os.NewSyscallError("bind", unix.Bind(fd, &unix.SockaddrUnix{Name: address}))
	if err == nil {
		// The kernel lowers the backlog to net.core.somaxconn.
		err = os.NewSyscallError("listen", unix.Listen(fd, math.MaxInt32))
	}
	if err != nil {
		_ = unix.Close(fd)
		return -1, err
	}
	return fd, nil
}

// Connect connects fd to a path or an abstract name.
func Connect(fd int, address string) error {
	return os.NewSyscallError("connect", unix.Connect(fd, &unix.SockaddrUnix{Name: address}))
}

// Refuse makes a listening socket turn clients away, while its name stays taken
// for as long as the socket is open.
func Refuse(listener int) {
	_ = unix.Shutdown(listener, unix.SHUT_RDWR)
	for {
		waiting, _, err := unix.Accept4(listener, unix.SOCK_CLOEXEC)
		if err != nil {
			return
		}
		_ = unix.Close(waiting)
	}
}

// AbstractName returns a name that nobody can guess, so that nobody can bind it first.
func AbstractName() string {
	return fmt.Sprintf("@plugin-shim-%016x%016x", rand.Uint64(), rand.Uint64())
}

// NoGroup makes CheckPeer admit no group.
const NoGroup = -1

// overflowID is how a user namespace shows every user that it does not map.
const overflowID = 65534

// CheckPeer stands in for the file permissions that an abstract socket lacks.
// It admits this user, root, and the members of group.
func CheckPeer(conn, group int) error {
	peer, err := unix.GetsockoptUcred(conn, unix.SOL_SOCKET, unix.SO_PEERCRED)
	if err != nil {
		return os.NewSyscallError("SO_PEERCRED", err)
	}
	sameUser := int(peer.Uid) == os.Geteuid()
	if sameUser && peer.Uid == overflowID {
		// Signal 0 is never delivered, and is checked against the real ids.
		sameUser = peer.Pid > 0 && !errors.Is(unix.Kill(int(peer.Pid), 0), unix.EPERM)
	}
	if sameUser || peer.Uid == 0 {
		return nil
	}
	if group != NoGroup && (int(peer.Gid) == group || slices.Contains(peerGroups(conn), uint32(group))) {
		return nil
	}
	return fmt.Errorf("refused a connection from uid %d", peer.Uid)
}

func peerGroups(conn int) []uint32 {
	groups := make([]uint32, 65536) // NGROUPS_MAX
	size := uint32(4 * len(groups))
	_, _, errno := unix.Syscall6(unix.SYS_GETSOCKOPT, uintptr(conn), unix.SOL_SOCKET, unix.SO_PEERGROUPS,
		uintptr(unsafe.Pointer(&groups[0])), uintptr(unsafe.Pointer(&size)), 0)
	if errno != 0 {
		return nil
	}
	return groups[:size/4]
}

// CloseOnExecFrom marks descriptor first, and all higher ones, close-on-exec. After
// an error, some of them may still be inherited.
func CloseOnExecFrom(first int) error {
	if err := unix.CloseRange(uint(first), ^uint(0), unix.CLOSE_RANGE_CLOEXEC); err == nil {
		return nil
	}
	open, err := openFrom(first) // before Linux 5.11, or under an old seccomp profile
	if err != nil {
		return fmt.Errorf("inherited descriptors can't be closed without close_range or /proc: %w", err)
	}
	for _, fd := range open {
		unix.CloseOnExec(fd)
	}
	return nil
}

// CloseInherited closes the inherited descriptors from first on. The readers of a caller's pipes would wait for them.
func CloseInherited(first int) {
	open, _ := openFrom(first)
	Close(slices.DeleteFunc(open, func(fd int) bool { return !IsInherited(fd) })...)
}

// IsInherited reports whether fd is open and not close-on-exec, as every descriptor that shim opens itself is.
func IsInherited(fd int) bool {
	flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0)
	return err == nil && flags&unix.FD_CLOEXEC == 0
}

// openFrom lists the open descriptors from first on. After an error, it lists those that the usual limit allows.
func openFrom(first int) (fds []int, err error) {
	entries, err := os.ReadDir("/proc/self/fd")
	for fd := first; err != nil && fd < 1024; fd++ {
		fds = append(fds, fd)
	}
	for _, entry := range entries {
		if fd, _ := strconv.Atoi(entry.Name()); fd >= first {
			fds = append(fds, fd)
		}
	}
	return fds, err
}
