package network

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"strconv"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/sys/proc"
)

// call is a system call that waits for an answer. It starts with struct seccomp_notif.
type call struct {
	id     uint64
	tid, _ uint32
	number int32
	arch   uint32
	_      uint64
	args   [6]uint64

	listener int
	value    int64  // that it returns
	flags    uint32 // of its answer
}

// ioctl goes on after a signal, which can end its wait for the listener's lock. A lost answer would hang the plugin.
func ioctl[T any](listener int, request uintptr, argument *T) (int, error) {
	for {
		result, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(listener), request, uintptr(unsafe.Pointer(argument)))
		if errno == 0 {
			return int(result), nil
		} else if errno != unix.EINTR {
			return 0, errno
		}
	}
}

// isWaiting reports whether the caller still waits, so that its thread id has not been reused.
func (c *call) isWaiting() bool {
	_, err := ioctl(c.listener, unix.SECCOMP_IOCTL_NOTIF_ID_VALID, &c.id)
	return err == nil
}

func (c *call) answer(errno unix.Errno) error {
	_, err := ioctl(c.listener, unix.SECCOMP_IOCTL_NOTIF_SEND, &struct {
		id    uint64
		value int64
		errno int32
		flags uint32
	}{c.id, c.value, -int32(errno), c.flags})
	return err
}

// give copies fd to the caller, with the O_CLOEXEC of flags, and returns its number there. how holds
// SECCOMP_ADDFD flags. With SETFD, the copy takes the place of the call's descriptor.
func (c *call) give(fd int, how uint32, flags int) (int32, error) {
	request := struct {
		id                     uint64
		how, from, to, toFlags uint32
	}{id: c.id, how: how, from: uint32(fd), toFlags: uint32(flags & unix.O_CLOEXEC)}
	if how == unix.SECCOMP_ADDFD_FLAG_SETFD {
		request.to = uint32(c.args[0])
	}
	number, err := ioctl(c.listener, unix.SECCOMP_IOCTL_NOTIF_ADDFD, &request)
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ESRCH) {
		err = errNoReply
	}
	return int32(number), err
}

// answerWith answers the call with a copy of fd, and returns where the caller has that.
func (c *call) answerWith(fd, flags int) (place, error) {
	number, err := c.give(fd, unix.SECCOMP_ADDFD_FLAG_SEND, flags)
	if errors.Is(err, unix.EINVAL) { // Linux 5.13 takes two steps
		if number, err = c.give(fd, 0, flags); err == nil {
			c.value = int64(number)
			_ = c.answer(0)
		}
	}
	return place{int(c.tid), number}, err
}

// place is a descriptor of one of the plugin's threads.
type place struct {
	tid int
	fd  int32
}

func (c *call) place() place { return place{int(c.tid), int32(c.args[0])} }

func (p place) path() string { return proc.Dir(p.tid) + "/fd/" + strconv.Itoa(int(p.fd)) }

// inode identifies a socket.
type inode uint32

// errHidden is the failure for a process that is not dumpable.
var errHidden = errors.New("a program that forbids tracing has tried to connect")

// stat returns the inode and the permission bits of the socket in this place.
func (p place) stat() (inode, uint32, error) {
	var st unix.Stat_t
	switch err := unix.Stat(p.path(), &st); {
	case errors.Is(err, unix.ENOENT):
		return 0, 0, unix.EBADF
	case errors.Is(err, unix.EACCES), errors.Is(err, unix.EPERM):
		return 0, 0, errHidden
	case err != nil:
		return 0, 0, fmt.Errorf("a socket can't be found in /proc (%w)", err)
	case st.Mode&unix.S_IFMT != unix.S_IFSOCK:
		return 0, 0, unix.ENOTSOCK
	}
	return inode(st.Ino), st.Mode &^ unix.S_IFMT, nil
}

// read copies bytes from the caller's memory.
func (c *call) read(at uint64, size int) ([]byte, error) {
	memory := proc.MemoryOf(int(c.tid))
	data := memory.Fill(make([]byte, size), at)
	switch {
	case !c.isWaiting():
		return nil, errNoReply
	case errors.Is(memory.Err, unix.EFAULT):
		return nil, unix.EFAULT
	case memory.Err != nil:
		return nil, errors.New("the memory of a program that has tried to connect can't be read")
	}
	return data, nil
}

// address is a struct sockaddr of at least two bytes.
type address []byte

// readAddress copies an address. Another thread can change the original at any time, so only the copy is checked and
// used.
func (c *call) readAddress(at uint64, size int32) (address, error) {
	if size < 2 || size > sizeofSockaddrStorage {
		return nil, unix.EINVAL
	}
	return c.read(at, int(size))
}

const sizeofSockaddrStorage = 128

func (a address) family() int { return int(binary.NativeEndian.Uint16(a)) }

// isKernel reports whether it is the netlink address without a process or a group.
func (a address) isKernel() bool {
	return a.family() == unix.AF_NETLINK && len(a) >= unix.SizeofSockaddrNetlink && binary.NativeEndian.Uint64(a[4:]) == 0
}

// internet returns an IPv4 or IPv6 address with its port.
func (a address) internet() (to netip.AddrPort, ok bool) {
	var ip netip.Addr
	switch {
	case a.family() == unix.AF_INET && len(a) >= 8:
		ip = netip.AddrFrom4([4]byte(a[4:]))
	case a.family() == unix.AF_INET6 && len(a) >= 24:
		ip = netip.AddrFrom16([16]byte(a[8:])).Unmap()
	default:
		return to, false
	}
	return netip.AddrPortFrom(ip, binary.BigEndian.Uint16(a[2:])), true
}

// internetAddress writes an address for a socket of this family.
func internetAddress(family int, to netip.AddrPort) address {
	a := binary.BigEndian.AppendUint16(binary.NativeEndian.AppendUint16(nil, uint16(family)), to.Port())
	if family == unix.AF_INET {
		return append(append(a, to.Addr().AsSlice()...), make([]byte, 8)...)
	}
	ip := to.Addr().As16()
	return append(append(append(a, 0, 0, 0, 0), ip[:]...), 0, 0, 0, 0)
}

func unixAddress(path string) address {
	return append(binary.NativeEndian.AppendUint16(nil, unix.AF_UNIX), path...)
}

// use makes a system call, connect or bind, with the address.
func (a address) use(number uintptr, fd int) error {
	if _, _, errno := unix.Syscall(number, uintptr(fd), uintptr(unsafe.Pointer(&a[0])), uintptr(len(a))); errno != 0 {
		return errno
	}
	return nil
}

// addressOf makes a system call, getsockname or getpeername. If that fails, the family is AF_UNSPEC.
func addressOf(number uintptr, fd int) address {
	a, size := make(address, sizeofSockaddrStorage), uint32(sizeofSockaddrStorage)
	_, _, _ = unix.RawSyscall(number, uintptr(fd), uintptr(unsafe.Pointer(&a[0])), uintptr(unsafe.Pointer(&size)))
	return a[:max(size, 2)]
}
