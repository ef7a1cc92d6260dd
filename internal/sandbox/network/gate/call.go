package gate

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/sys/tracee"
)

// call is a system call that waits for an answer. It starts with struct seccomp_notif.
type call struct {
	id       uint64
	tid, _   uint32
	number   int32
	_        [3]uint32
	args     [6]uint64
	listener int
	observed bool         // the call runs as it is, whatever the gate finds
	forProxy *net.TCPConn // the far end of the caller's new socket, if that leads to the proxy
}

func ioctl[T any](listener int, request uintptr, argument *T) (int, error) {
	result, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(listener), request, uintptr(unsafe.Pointer(argument)))
	if errno != 0 {
		return 0, errno
	}
	return int(result), nil
}

// waiting reports whether the caller still waits, so that its thread id has not been reused.
func (c *call) waiting() bool {
	_, err := ioctl(c.listener, unix.SECCOMP_IOCTL_NOTIF_ID_VALID, &c.id)
	return err == nil
}

func (c *call) answer(value int, errno unix.Errno, flags uint32) {
	_, _ = ioctl(c.listener, unix.SECCOMP_IOCTL_NOTIF_SEND, &struct {
		id    uint64
		value int64
		errno int32
		flags uint32
	}{c.id, int64(value), -int32(errno), flags})
}

// giving keeps a burst of calls from taking a thread each: give blocks until the caller has run.
var giving sync.Mutex

// give copies fd to the caller with the O_NONBLOCK and O_CLOEXEC of flags. In a
// connect, it takes the place of the caller's socket.
func (c *call) give(fd, flags int) (int, error) {
	if err := unix.SetNonblock(fd, flags&unix.O_NONBLOCK != 0); err != nil {
		return 0, err
	}
	request := struct {
		id                     uint64
		how, from, to, toFlags uint32
	}{id: c.id, from: uint32(fd), toFlags: uint32(flags & unix.O_CLOEXEC)}
	if c.number == unix.SYS_CONNECT {
		request.how, request.to = unix.SECCOMP_ADDFD_FLAG_SETFD, uint32(c.args[0])
	}
	giving.Lock()
	defer giving.Unlock()
	return ioctl(c.listener, unix.SECCOMP_IOCTL_NOTIF_ADDFD, &request)
}

// proc returns the path of the call's descriptor in a directory of /proc.
func (c *call) proc(dir string) string {
	return fmt.Sprintf("/proc/%d/%s/%d", c.tid, dir, int32(c.args[0]))
}

// protocol returns the kernel's name for the socket's, such as "TCPv6", or "".
func (c *call) protocol() string {
	var name [32]byte
	_, _ = unix.Getxattr(c.proc("fd"), "system.sockprotoname", name[:])
	return unix.ByteSliceToString(name[:])
}

// request is a copy of what a connect asks for. Another thread of the caller can
// change the originals at any time, so only the copy is checked and used.
type request struct {
	*call
	protocol string
	flags    int // of the descriptor
	family   uint16
	address  []byte // what follows the family
}

func (c *call) read() (*request, error) {
	r, size := &request{call: c, protocol: c.protocol()}, int(int32(c.args[2]))
	info, err := os.ReadFile(c.proc("fdinfo"))
	if os.IsNotExist(err) {
		return nil, unix.EBADF
	} else if _, err := fmt.Sscanf(string(info), "pos: %d\nflags: %o", new(int64), &r.flags); err != nil {
		return nil, unix.EACCES
	}
	const maxAddress = 128 // struct sockaddr_storage
	if r.protocol == "" {
		return nil, unix.ENOTSOCK
	} else if size < 2 || size > maxAddress {
		return nil, unix.EINVAL
	}
	memory := tracee.MemoryOf(int(c.tid))
	address := memory.Fill(make([]byte, size), c.args[1])
	if memory.Err != nil || !c.waiting() {
		return nil, errors.Join(memory.Err, unix.EFAULT)
	}
	r.family, r.address = binary.NativeEndian.Uint16(address), address[2:]
	return r, nil
}
