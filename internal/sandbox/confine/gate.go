package confine

import (
	"errors"
	"fmt"
	"runtime"
	"slices"

	"golang.org/x/sys/unix"
)

// GateMode says what the gate's filter leaves to a plugin.
type GateMode int

const (
	GateListed   GateMode = iota // no UDP. Also for a plugin that is offline.
	GateAnywhere                 // every list has "*"
	GateObserve                  // nothing is refused
)

// InstallGate installs the gate's filter on the calling thread, which must be under
// Limits. It returns the close-on-exec descriptor for gate.Serve. Once that
// is closed, every connect fails.
func InstallGate(mode GateMode) (listener int, err error) {
	const listen = unix.SECCOMP_FILTER_FLAG_NEW_LISTENER
	listener, err = install(listen|unix.SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV, gateFilter(mode))
	if errors.Is(err, unix.EINVAL) { // before Linux 5.19
		listener, err = install(listen, gateFilter(mode))
	}
	if errors.Is(err, unix.EBUSY) {
		err = fmt.Errorf("a process can have only one seccomp listener, and this one has one already, "+
			"as happens below a plugin with connect and on some WSL2 set-ups: %w", err)
	}
	return listener, err
}

func gateFilter(mode GateMode) []unix.SockFilter {
	notify := verdict(unix.SECCOMP_RET_USER_NOTIF)
	native := func(block ...[]unix.SockFilter) []unix.SockFilter {
		return when(load(archAt), abis[runtime.GOARCH][0].arch, slices.Concat(steps(load(numberAt)), slices.Concat(block...), steps(accept))...)
	}
	// Without "*", bind and sendto go to the gate if their address has the size of an internet
	// one. That is how it sees UDP that is used without connect.
	withAddress := func(sizeArgument uint32) []unix.SockFilter {
		if mode == GateAnywhere {
			return steps(accept)
		}
		return slices.Concat(when(argument(sizeArgument), unix.SizeofSockaddrInet4, notify), ifEqual(unix.SizeofSockaddrInet6, notify), steps(accept))
	}
	watched := append(ifEqual(unix.SYS_CONNECT, notify), ifEqual(unix.SYS_BIND, withAddress(2)...)...)
	if mode == GateObserve {
		return append(native(watched, ifEqual(unix.SYS_SENDTO, withAddress(5)...)), accept)
	}
	udp := notify // the gate answers with a socket that can't send
	if mode == GateAnywhere {
		udp = accept
	}
	unsupported := fail(unix.EPROTONOSUPPORT)
	local := when(argument(0), unix.AF_UNIX, slices.Concat(
		ofType(unix.SOCK_STREAM, accept), ofType(unix.SOCK_SEQPACKET, accept), steps(unsupported))...)
	internet := slices.Concat(
		ofType(unix.SOCK_STREAM, ofProtocol(unix.IPPROTO_TCP, accept)...),
		ofType(unix.SOCK_DGRAM, ofProtocol(unix.IPPROTO_UDP, udp)...), steps(unsupported))
	socket := slices.Concat(local, when(argument(0), unix.AF_INET, internet...), when(argument(0), unix.AF_INET6, internet...),
		when(argument(0), unix.AF_NETLINK, ofProtocol(unix.NETLINK_ROUTE, accept)...), steps(unsupported))
	// A source route would send a connection's packets to another address first.
	noSourceRoute := slices.Concat(
		when(argument(1), unix.SOL_IP, when(argument(2), unix.IP_OPTIONS, fail(unix.ENOPROTOOPT))...),
		when(argument(1), unix.SOL_IPV6, when(argument(2), unix.IPV6_RTHDR, fail(unix.ENOPROTOOPT))...), steps(accept))
	absent := fail(unix.ENOSYS)
	return append(native(watched, ifEqual(unix.SYS_SOCKET, socket...),
		ifEqual(unix.SYS_SOCKETPAIR, append(local, unsupported)...), ifEqual(unix.SYS_SETSOCKOPT, noSourceRoute...),
		ifEqual(unix.SYS_SENDTO, noFastOpen(3, withAddress(5)...)...),
		ifEqual(unix.SYS_SENDMSG, noFastOpen(2, accept)...), ifEqual(unix.SYS_SENDMMSG, noFastOpen(3, accept)...),
		ifEqual(unix.SYS_IO_URING_SETUP, absent), ifEqual(unix.SYS_IO_URING_ENTER, absent), when(keepBits(x32Bit), x32Bit, absent)),
		verdict(unix.SECCOMP_RET_KILL_PROCESS)) // a 32-bit program
}

// noFastOpen refuses the flag with which sending also connects.
func noFastOpen(flagsArgument uint32, otherwise ...unix.SockFilter) []unix.SockFilter {
	return slices.Concat(steps(argument(flagsArgument)), when(keepBits(unix.MSG_FASTOPEN), unix.MSG_FASTOPEN, fail(unix.EOPNOTSUPP)), otherwise)
}

func ofType(kind uint32, then ...unix.SockFilter) []unix.SockFilter {
	return append(steps(argument(1)), when(keepBits(^uint32(unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK)), kind, then...)...)
}

// ofProtocol also matches 0, which asks for the default protocol.
func ofProtocol(protocol uint32, then unix.SockFilter) []unix.SockFilter {
	return append(when(argument(2), protocol, then), ifEqual(0, then)...)
}
