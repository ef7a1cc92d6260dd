package network

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/sandbox/policy"
	"github.com/plugin-shim/plugin-shim/internal/sys/proc"
)

// This file answers the call socket.

// socket makes the socket that the plugin asks for and keeps a copy, or leaves the call to the kernel.
func (g *gate) socket(c *call) error {
	want := kindOf(c)
	isUnix := want.family == unix.AF_UNIX
	// A datagram socket that may not send is muted rather than refused. After a refusal, a resolver would not go on to
	// the call that shows what it wants.
	mutes := want.isDatagram() && (isUnix || !g.Lists.Allows(policy.Anywhere))
	// A socket from the gate would lead out of a network namespace, such as an offline plugin's or a wrapper's. A program
	// that hides its namespace counts as elsewhere, unless that would give it a socket that has to be muted.
	network, err := os.Readlink(proc.Dir(int(c.tid)) + "/ns/net")
	isElsewhere := g.Offline || network != g.network && (err == nil || !mutes)

	if isHarmless := want.isOrdinary() || want.isICMP() && isElsewhere; !isHarmless {
		if err := g.judgeKind(c, want); err != nil {
			return err
		}
	}
	if want.protocol == unix.IPPROTO_MPTCP && g.Mode.Lists { // which could add addresses unchecked
		if isElsewhere {
			return unix.EPROTONOSUPPORT
		}
		want.protocol = unix.IPPROTO_TCP // as it becomes with most servers
	}
	// A socket file can be reached from any namespace, so the gate has to mute a unix socket, or to get a copy of it.
	if mustMake := isUnix && (mutes || !g.canBorrow); isElsewhere && !mustMake {
		return errProceed
	}
	return g.makeSocket(c, want, mutes)
}

func (g *gate) makeSocket(c *call, want socketKind, mutes bool) error {
	flags := int(int32(c.args[1]))
	made, err := g.budget.socket(want.family, flags, want.protocol)
	if err != nil {
		return err
	}
	if want.isDatagram() {
		want.kind = unix.SOCK_DGRAM
	}
	s := g.keep(made, want.family, want.kind)
	if mutes {
		err = mute(s.fd)
	}
	if err == nil {
		s.place, err = c.answerWith(s.fd, flags)
	}
	if err != nil {
		g.drop(s)
		return err
	}
	return errNoReply
}

// mute makes every send on a datagram socket fail with EPIPE, for good. Linux does so even when it returns ENOTCONN.
func mute(fd int) error {
	if err := unix.Shutdown(fd, unix.SHUT_WR); !errors.Is(err, unix.ENOTCONN) {
		return os.NewSyscallError("shutdown", err)
	}
	return nil
}
