package network

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/sandbox/confine"
)

// The test binary is also the helper that installs the filter, and the plugin.
func TestMain(m *testing.M) {
	switch os.Args[0] {
	case "helper":
		var mode confine.GateMode
		_, _ = fmt.Sscanf(os.Args[1], "{%t %t %t}", &mode.Enforces, &mode.Lists, &mode.Names)
		listener, err := install(mode)
		if err == nil {
			err = unix.Sendmsg(3, []byte{0}, unix.UnixRights(listener), nil, confine.Ungated)
		}
		if err == nil {
			// Without a tracer, a signal could have a call reported twice.
			err = unix.Exec("/proc/self/exe", []string{"plugin"}, []string{"GODEBUG=asyncpreemptoff=1,netdns=go"})
		}
		panic(err)
	case "plugin":
		for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
			words := append(strings.Fields(lines.Text()), "", "")
			fmt.Println(tries[words[0]](words[1], words[2]))
		}
	default:
		m.Run()
	}
}

func install(mode confine.GateMode) (int, error) {
	runtime.LockOSThread()
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return -1, err
	}
	return confine.InstallGate(mode)
}

// outcome returns "ok", or the name of an errno.
func outcome(err error) string {
	var errno unix.Errno
	if err == nil || errors.As(err, &errno) && errno == 0 {
		return "ok"
	} else if errno != 0 {
		return unix.ErrnoName(errno)
	}
	return err.Error()
}

func inet(address string) *unix.SockaddrInet4 {
	to := netip.MustParseAddrPort(address)
	return &unix.SockaddrInet4{Addr: to.Addr().As4(), Port: int(to.Port())}
}

func newSocket(kind int) int {
	fd, err := unix.Socket(unix.AF_INET, kind, 0)
	if err != nil {
		panic(err)
	}
	return fd
}

func greeting(network, address string) string {
	conn, err := net.Dial(network, address)
	if err != nil {
		return outcome(err)
	}
	defer func() { _ = conn.Close() }()
	got, _ := io.ReadAll(conn)
	return strings.Join(strings.Fields(string(got)), " ")
}

// tries holds what the plugin can be told to do.
var tries = map[string]func(a, b string) string{
	"dial": greeting,
	"abandon": func(count, _ string) string { // makes sockets and closes them unconnected
		n, _ := strconv.Atoi(count)
		for range n {
			_ = unix.Close(newSocket(unix.SOCK_STREAM))
		}
		return "ok"
	},
	"hoard": func(_, _ string) string {
		for count := 0; ; count++ {
			if _, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM, 0); err != nil {
				return fmt.Sprint(count, " ", outcome(err))
			}
		}
	},
	"listen": func(address, _ string) string { // and keeps the socket, but stops listening
		fd := newSocket(unix.SOCK_STREAM)
		return outcome(errors.Join(unix.Bind(fd, inet(address)), unix.Listen(fd, 1), unix.Shutdown(fd, unix.SHUT_RDWR)))
	},
	"connect": func(address, flags string) string {
		more, _ := strconv.Atoi(flags)
		fd := newSocket(unix.SOCK_STREAM | more)
		first := unix.Connect(fd, inet(address))
		status, _ := unix.FcntlInt(uintptr(fd), unix.F_GETFL, 0)
		descriptor, _ := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0)
		_, _ = unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLOUT}}, -1)
		second, third := unix.Connect(fd, inet(address)), unix.Connect(fd, inet(address))
		return fmt.Sprint(outcome(first), " ", status&unix.O_NONBLOCK != 0, descriptor != 0, " ",
			outcome(second), " ", outcome(third))
	},
	"hang": func(address, _ string) string {
		go func() { _ = unix.Connect(newSocket(unix.SOCK_STREAM), inet(address)) }()
		return "ok"
	},
	"mapped": func(address, _ string) string {
		to := netip.MustParseAddrPort(address)
		fd, _ := unix.Socket(unix.AF_INET6, unix.SOCK_STREAM, 0)
		return outcome(unix.Connect(fd, &unix.SockaddrInet6{Addr: to.Addr().As16(), Port: int(to.Port())}))
	},
	"udp": func(address, _ string) string {
		fd := newSocket(unix.SOCK_DGRAM)
		sendto := unix.Sendto(fd, []byte{0}, 0, inet(address))
		sendmsg := unix.Sendmsg(fd, []byte{0}, nil, inet(address), 0)
		return fmt.Sprint(outcome(sendto), " ", outcome(sendmsg), " ", outcome(unix.Connect(fd, inet(address))))
	},
	"write": func(address, _ string) string {
		fd := newSocket(unix.SOCK_DGRAM)
		return outcome(errors.Join(unix.Connect(fd, inet(address)), unix.Send(fd, []byte{0}, 0), unix.Close(fd)))
	},
	"datagrams": func(path, _ string) string {
		fd, _ := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM, 0)
		to := &unix.SockaddrUnix{Name: path}
		sendto := unix.Sendto(fd, []byte("sendto"), 0, to)
		ungated := unix.Sendmsg(fd, []byte("ungated"), nil, to, confine.Ungated)
		connect := unix.Connect(fd, to)
		write := unix.Send(fd, []byte("write"), 0)
		if errors.Is(write, unix.ENOTCONN) {
			write = unix.EPIPE // kernels differ on what they check first
		}
		return fmt.Sprint(outcome(sendto), " ", outcome(ungated), " ", outcome(connect), " ", outcome(write))
	},
	"serve": func(address, how string) string { // listens, connects there, and stops listening
		fd, client := newSocket(unix.SOCK_STREAM), newSocket(unix.SOCK_STREAM)
		err := errors.Join(unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1),
			unix.Bind(fd, inet(address)), unix.Listen(fd, 1), unix.Connect(client, inet(address)))
		if how == "close" {
			return outcome(errors.Join(err, unix.Close(fd)))
		}
		return outcome(errors.Join(err, unix.Shutdown(fd, unix.SHUT_RDWR)))
	},
	"quickopen": func(address, _ string) string {
		fd := newSocket(unix.SOCK_STREAM | unix.SOCK_NONBLOCK)
		return outcome(unix.Sendmsg(fd, []byte{0}, nil, inet(address), unix.MSG_FASTOPEN))
	},
	"fastopen": func(address, _ string) string {
		_, sendmsg := unix.SendmsgN(newSocket(unix.SOCK_STREAM), []byte{0}, nil, inet(address), unix.MSG_FASTOPEN)
		fd := newSocket(unix.SOCK_STREAM)
		_, _, sendmmsg := unix.Syscall6(unix.SYS_SENDMMSG, uintptr(fd), 0, 0, unix.MSG_FASTOPEN, 0, 0)
		sendto := unix.Sendto(newSocket(unix.SOCK_STREAM), []byte{0}, unix.MSG_FASTOPEN, inet(address))
		return fmt.Sprint(outcome(sendto), " ", outcome(sendmsg), " ", outcome(sendmmsg))
	},
	"socket": func(arguments, _ string) string {
		var family, kind, protocol int
		_, _ = fmt.Sscanf(arguments, "%d,%d,%d", &family, &kind, &protocol)
		_, err := unix.Socket(family, kind|unix.SOCK_CLOEXEC, protocol)
		return outcome(err)
	},
	"datagrampair": func(path, _ string) string {
		pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_DGRAM, 0)
		if err == nil && path != "" {
			err = unix.Sendmsg(pair[0], []byte("ungated"), nil, &unix.SockaddrUnix{Name: path}, confine.Ungated)
		}
		return outcome(err)
	},
	"sourceroute": func(_, _ string) string {
		fd, _ := unix.Socket(unix.AF_INET6, unix.SOCK_STREAM, 0)
		set := func(level, option int) string { return outcome(unix.SetsockoptInt(fd, level, option, 1)) + " " }
		return set(unix.SOL_IP, unix.IP_OPTIONS) + set(unix.SOL_IPV6, unix.IPV6_RTHDR) +
			set(unix.SOL_IPV6, unix.IPV6_2292PKTOPTIONS) + set(unix.SOL_IP, unix.IP_HDRINCL)
	},
	"ring": func(_, _ string) string {
		_, _, errno := unix.Syscall(unix.SYS_IO_URING_SETUP, 1, uintptr(unsafe.Pointer(new([120]byte))), 0)
		return outcome(errno)
	},
	"run": func(program, _ string) string {
		out, err := exec.Command(program).CombinedOutput()
		return strings.TrimSpace(string(out)) + " " + outcome(err)
	},
	"install": func(_, _ string) string {
		_, err := install(confine.GateMode{})
		return fmt.Sprint(err)
	},
	"swap": swap,
	"move": func(name, _ string) string {
		result := make(chan string)
		go func() { result <- move(&unix.SockaddrUnix{Name: name}) }()
		return <-result
	},
}

// move takes its thread to a new network and listens there. It connects a socket from the old network, of which the
// gate has no copy any more, and then one from the new network.
func move(to unix.Sockaddr) string {
	runtime.LockOSThread()
	older, _ := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	_ = unix.Listen(older, 1) // it has no name, so this fails
	err := errors.Join(unix.Fchmod(older, 0o777), unix.Unshare(unix.CLONE_NEWNET))
	listener, _ := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	newer, _ := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	if err := errors.Join(err, unix.Bind(listener, to), unix.Listen(listener, 1)); err != nil {
		return err.Error()
	}
	return outcome(unix.Connect(older, to)) + " " + outcome(unix.Connect(newer, to))
}

// swap connects while another thread changes the port, and the kind of socket in the descriptor.
func swap(listed, unlisted string) string {
	raw := func(address string) uint32 {
		port := uint32(inet(address).Port)
		return unix.AF_INET | port>>8<<16 | port&0xff<<24
	}
	var address struct {
		familyAndPort atomic.Uint32
		ip            [12]byte
	}
	copy(address.ip[:], inet(listed).Addr[:])
	var stop atomic.Bool
	var swapper sync.WaitGroup
	fd, udp := newSocket(unix.SOCK_STREAM), newSocket(unix.SOCK_DGRAM)
	var tcp atomic.Int64
	tcp.Store(int64(newSocket(unix.SOCK_STREAM)))
	swapper.Add(1)
	go func() {
		defer swapper.Done()
		for i := 0; !stop.Load(); i++ {
			address.familyAndPort.Store(raw([]string{listed, unlisted}[i%2]))
			_ = unix.Dup3([]int{udp, int(tcp.Load())}[i/2%2], fd, 0)
		}
	}()
	for range 1000 {
		_ = unix.Close(int(tcp.Swap(int64(newSocket(unix.SOCK_STREAM)))))
		_, _, _ = unix.Syscall(unix.SYS_CONNECT, uintptr(fd), uintptr(unsafe.Pointer(&address)), unix.SizeofSockaddrInet4)
	}
	stop.Store(true)
	swapper.Wait()
	return "ok"
}
