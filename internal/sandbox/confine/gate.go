package confine

import (
	"errors"
	"fmt"
	"runtime"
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
	// FilesOnly leaves ordinary sockets and their connections to the kernel.
	FilesOnly bool
	// Binds shows the gate each bind, for a plugin whose tracer does not stop there.
	Binds bool
}

// InstallGate installs the gate's filter on the calling thread, which must be under
// Limits. It returns the close-on-exec descriptor for network.Serve. Once that
// is closed, no socket can be made or connected.
func InstallGate(mode GateMode) (listener int, err error) {
	listener, err = install(unix.SECCOMP_FILTER_FLAG_NEW_LISTENER, eachABI(func(i int, a abi) []unix.SockFilter {
		switch files := mode.fileCalls(a, i == 0); {
		case i == 0:
			return append(files, mode.nativeCalls()...)
		case mode.FilesOnly:
			return files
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

// IsNative reports whether a call of this AUDIT_ARCH is one that the gate can read, and not a 32-bit program's.
func IsNative(arch uint32) bool { return abis[runtime.GOARCH][0].arch == arch }

// foreignCalls is the filter for a 32-bit program. The gate reports these calls, and lets them run only in an audit.
func (mode GateMode) foreignCalls(a abi) (filter []unix.SockFilter) {
	if mode.Lists {
		return steps(notify)
	} else if mode.Enforces {
		filter = ifEqual(ioUringSetup, fail(unix.ENOSYS))
	}
	for _, number := range slices.Concat(a.socket, a.socketcall, []uint32{a.connect}) {
		filter = append(filter, ifEqual(number, notify)...)
	}
	return filter
}

// Ungated are the flags with which sendmsg does not wait for the gate, so that the listener can be sent to it. That
// opens nothing: a socket that must not send is muted.
const Ungated = unix.MSG_NOSIGNAL | unix.MSG_CMSG_CLOEXEC

// nativeCalls starts with the call's number loaded. Each of its blocks ends in a verdict.
func (mode GateMode) nativeCalls() []unix.SockFilter {
	filter := slices.Concat(ifEqual(unix.SYS_SOCKET, mode.socket()...),
		ifEqual(unix.SYS_SENDTO, notifyUnless(5, 0)...), // if it has an address
		ifEqual(unix.SYS_SENDMSG, notifyUnless(2, Ungated)...), ifEqual(unix.SYS_SENDMMSG, notify))
	if mode.FilesOnly {
		return filter
	}
	filter = slices.Concat(filter, ifEqual(unix.SYS_CONNECT, notify), ifEqual(unix.SYS_LISTEN, notify))
	if mode.Binds {
		filter = append(filter, ifEqual(unix.SYS_BIND, notify)...)
	}
	if mode.Names {
		filter = slices.Concat(filter, ifEqual(unix.SYS_GETSOCKNAME, notify), ifEqual(unix.SYS_GETPEERNAME, notify),
			ifEqual(unix.SYS_RECVFROM, notifyUnless(4, 0)...),                          // if it asks for the sender
			ifEqual(unix.SYS_RECVMSG, append(when(argument(2), 0, notify), accept)...)) // as resolvers call it
	}
	if mode.Lists || mode.Names {
		filter = append(filter, ifEqual(unix.SYS_SETSOCKOPT, routingOptions()...)...)
	}
	if !mode.Enforces {
		return filter
	}
	pair := slices.Concat(ofType(unix.SOCK_STREAM, accept), ofType(unix.SOCK_SEQPACKET, accept), steps(notify))
	absent := fail(unix.ENOSYS)
	return slices.Concat(filter,
		ifEqual(unix.SYS_SOCKETPAIR, append(when(argument(0), unix.AF_UNIX, pair...), fail(unix.EOPNOTSUPP))...),
		ifEqual(unix.SYS_IO_URING_SETUP, absent), ifEqual(unix.SYS_IO_URING_ENTER, absent),
		when(keepBits(x32Bit), x32Bit, absent))
}

func notifyUnless(n, value uint32) []unix.SockFilter {
	return append(when(argument(n), value, accept), notify)
}

// socket leaves to the gate the sockets that it may have to connect or refuse. Without privilege, a netlink socket
// reaches only the kernel, unless it is of the kind NETLINK_USERSOCK.
func (mode GateMode) socket() []unix.SockFilter {
	filter := when(argument(0), unix.AF_NETLINK, append(when(argument(2), unix.NETLINK_USERSOCK, notify), accept)...)
	if mode.FilesOnly || !mode.Enforces {
		filter = append(filter, ifEqual(unix.AF_UNIX, accept)...)
	}
	if mode.FilesOnly {
		filter = slices.Concat(filter, ifEqual(unix.AF_PACKET, notify),
			ofType(unix.SOCK_STREAM, accept), ofType(unix.SOCK_DGRAM, accept))
	}
	return append(filter, notify)
}

// routingOptions picks the options that would send a socket's packets to another address than the one that was checked.
func routingOptions() []unix.SockFilter {
	filter := when(argument(4), 0, accept) // it clears the option
	for _, o := range [][2]uint32{
		{unix.SOL_IP, unix.IP_OPTIONS}, {unix.SOL_IPV6, unix.IPV6_RTHDR}, {unix.SOL_IPV6, unix.IPV6_2292PKTOPTIONS},
		{unix.SOL_IP, unix.IP_HDRINCL}, {unix.SOL_IPV6, unix.IPV6_HDRINCL}, {unix.SOL_RAW, unix.IPV6_HDRINCL},
	} {
		filter = append(filter, when(argument(1), o[0], when(argument(2), o[1], notify)...)...)
	}
	return append(filter, accept)
}

func ofType(kind uint32, then ...unix.SockFilter) []unix.SockFilter {
	return append(steps(argument(1)), when(keepBits(^uint32(unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK)), kind, then...)...)
}
