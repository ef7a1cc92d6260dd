package confine

import (
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"
)

// GateMode says which calls the gate's filter sends to the gate, and which it refuses.
type GateMode struct {
	// Enforces closes the ways round the gate to a socket file. Without it the gate only observes, for an audit.
	Enforces bool
	// Lists also closes the ways round the gate to an address, for a rule that has connect.
	Lists bool
	// Names shows the gate the calls with which resolvers ask their questions.
	Names bool
	// FilesOnly leaves all the network's calls to the kernel.
	FilesOnly bool
}

// InstallGate installs the gate's filter on the calling thread, which must be under
// Limits. It returns the close-on-exec descriptor for gate.Serve. Once that
// is closed, no socket can be made or connected.
func InstallGate(mode GateMode) (listener int, err error) {
	listener, err = install(unix.SECCOMP_FILTER_FLAG_NEW_LISTENER, eachABI(func(i int, a abi) []unix.SockFilter {
		switch files := mode.fileCalls(a, i == 0); {
		case mode.FilesOnly:
			return files
		case i == 0:
			return append(files, mode.nativeCalls()...)
		default:
			return append(files, mode.foreignCalls(a)...)
		}
	}))
	if errors.Is(err, unix.EBUSY) {
		err = fmt.Errorf("a process can have only one seccomp listener, and this one has one already, "+
			"as happens below another confined plugin and on some WSL2 set-ups; "+
			`only a rule with denials = "off" and without connect needs none: %w`, err)
	}
	return listener, err
}

var notify = verdict(unix.SECCOMP_RET_USER_NOTIF)

// HandoverFD is no descriptor. A thread that calls dup with it gets the one that its supervisor has ready for it.
const HandoverFD = 0x7368696d

// fileCalls is the filter for a handover and for the kernel's keyrings. It leaves the call's number loaded.
func (mode GateMode) fileCalls(a abi, isNative bool) (filter []unix.SockFilter) {
	keyring := accept
	if isNative {
		keyring, filter = notify, ifEqual(unix.SYS_DUP, append(when(argument(0), HandoverFD, notify), accept)...)
	} else if mode.Enforces {
		keyring = fail(unix.ENOSYS)
	}
	for _, number := range a.keyring {
		filter = slices.Concat(filter, ifEqual(number, keyring), ifEqual(number|x32Bit, fail(unix.ENOSYS)))
	}
	return filter
}

// foreignCalls is the filter for a 32-bit program, whose calls the gate can't read.
func (mode GateMode) foreignCalls(a abi) (filter []unix.SockFilter) {
	if mode.Lists {
		return steps(verdict(unix.SECCOMP_RET_KILL_PROCESS))
	} else if mode.Enforces {
		for _, number := range slices.Concat(a.socket, a.socketcall, []uint32{a.connect, ioUringSetup}) {
			filter = append(filter, ifEqual(number, fail(unix.ENOSYS))...)
		}
	}
	return filter
}

// nativeCalls starts with the call's number loaded. Each of its blocks ends in a verdict.
func (mode GateMode) nativeCalls() []unix.SockFilter {
	filter := slices.Concat(ifEqual(unix.SYS_CONNECT, notify), ifEqual(unix.SYS_LISTEN, notify),
		ifEqual(unix.SYS_SOCKET, mode.socket()...))
	send := steps(accept)
	if mode.Names {
		send = append(when(argument(5), 0, accept), notify) // if it has an address
		filter = slices.Concat(filter, ifEqual(unix.SYS_GETSOCKNAME, notify),
			ifEqual(unix.SYS_RECVFROM, append(when(argument(4), 0, accept), notify)...), // if it asks for the sender
			ifEqual(unix.SYS_RECVMSG, append(when(argument(2), 0, notify), accept)...))  // without flags, as musl calls it
	}
	if mode.Lists {
		send = noFastOpen(3, send...)
		filter = slices.Concat(filter, ifEqual(unix.SYS_SETSOCKOPT, noSourceRoute()...),
			ifEqual(unix.SYS_SENDMSG, noFastOpen(2, accept)...), ifEqual(unix.SYS_SENDMMSG, noFastOpen(3, accept)...))
	}
	filter = append(filter, ifEqual(unix.SYS_SENDTO, send...)...)
	if !mode.Enforces {
		return filter
	}
	absent := fail(unix.ENOSYS)
	return slices.Concat(filter, ifEqual(unix.SYS_SOCKETPAIR, append(unixSocket(accept), unsupported)...),
		ifEqual(unix.SYS_IO_URING_SETUP, absent), ifEqual(unix.SYS_IO_URING_ENTER, absent),
		when(keepBits(x32Bit), x32Bit, absent))
}

var unsupported = fail(unix.EPROTONOSUPPORT)

// socket leaves to the gate the sockets that it may have to connect.
func (mode GateMode) socket() (filter []unix.SockFilter) {
	stream, datagram, other := steps(notify), steps(notify), accept
	if mode.Lists {
		stream, datagram, other = ofProtocol(unix.IPPROTO_TCP, notify), ofProtocol(unix.IPPROTO_UDP, notify), unsupported
	}
	if mode.Enforces {
		filter = unixSocket(notify)
	}
	internet := slices.Concat(ofType(unix.SOCK_STREAM, stream...), ofType(unix.SOCK_DGRAM, datagram...), steps(other))
	return slices.Concat(filter,
		when(argument(0), unix.AF_INET, internet...), when(argument(0), unix.AF_INET6, internet...),
		when(argument(0), unix.AF_NETLINK, ofProtocol(unix.NETLINK_ROUTE, accept)...), steps(other))
}

// unixSocket refuses a datagram socket, which can send to any socket file without connect.
func unixSocket(then unix.SockFilter) []unix.SockFilter {
	return when(argument(0), unix.AF_UNIX,
		slices.Concat(ofType(unix.SOCK_STREAM, then), ofType(unix.SOCK_SEQPACKET, then), steps(unsupported))...)
}

// noSourceRoute refuses the options that would send a connection's packets to another address first.
func noSourceRoute() []unix.SockFilter {
	refuse := fail(unix.ENOPROTOOPT)
	ipv6 := append(when(argument(2), unix.IPV6_RTHDR, refuse), ifEqual(unix.IPV6_2292PKTOPTIONS, refuse)...)
	return slices.Concat(when(argument(1), unix.SOL_IP, when(argument(2), unix.IP_OPTIONS, refuse)...),
		when(argument(1), unix.SOL_IPV6, ipv6...), steps(accept))
}

// noFastOpen refuses the flag with which sending also connects.
func noFastOpen(flagsArgument uint32, otherwise ...unix.SockFilter) []unix.SockFilter {
	refusal := when(keepBits(unix.MSG_FASTOPEN), unix.MSG_FASTOPEN, fail(unix.EOPNOTSUPP))
	return slices.Concat(steps(argument(flagsArgument)), refusal, otherwise)
}

func ofType(kind uint32, then ...unix.SockFilter) []unix.SockFilter {
	return append(steps(argument(1)), when(keepBits(^uint32(unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK)), kind, then...)...)
}

// ofProtocol also matches 0, which asks for the default protocol.
func ofProtocol(protocol uint32, then unix.SockFilter) []unix.SockFilter {
	return append(when(argument(2), protocol, then), ifEqual(0, then)...)
}
