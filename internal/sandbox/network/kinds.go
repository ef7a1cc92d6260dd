package network

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/sandbox/denial"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/policy"
	"github.com/plugin-shim/plugin-shim/internal/sys/proc"
	"github.com/plugin-shim/plugin-shim/internal/sys/sock"
)

// This file decides on the sockets and calls whose destination the gate can't check.

// socketKind holds the arguments of socket, without the flags.
type socketKind struct{ family, kind, protocol int }

func kindOf(c *call) socketKind {
	kind := int(int32(c.args[1])) &^ (unix.SOCK_CLOEXEC | unix.SOCK_NONBLOCK)
	return socketKind{int(int32(c.args[0])), kind, int(int32(c.args[2]))}
}

func (k socketKind) isInternet() bool { return k.family == unix.AF_INET || k.family == unix.AF_INET6 }
func (k socketKind) isDatagram() bool { return k.kind == unix.SOCK_DGRAM || k.kind == unix.SOCK_RAW }

// isOrdinary reports whether it is a unix socket, TCP or UDP.
func (k socketKind) isOrdinary() bool {
	isTCP := k.kind == unix.SOCK_STREAM &&
		(k.protocol == 0 || k.protocol == unix.IPPROTO_TCP || k.protocol == unix.IPPROTO_MPTCP)
	isUDP := k.kind == unix.SOCK_DGRAM && (k.protocol == 0 || k.protocol == unix.IPPROTO_UDP)
	return k.family == unix.AF_UNIX || k.isInternet() && (isTCP || isUDP)
}

func (k socketKind) isICMP() bool {
	return k.isDatagram() && (k.family == unix.AF_INET && k.protocol == unix.IPPROTO_ICMP ||
		k.family == unix.AF_INET6 && k.protocol == unix.IPPROTO_ICMPV6)
}

// seesOthers reports whether it would receive the packets of other programs, which needs CAP_NET_RAW.
func (k socketKind) seesOthers() bool {
	return k.family == unix.AF_PACKET || k.isInternet() && (k.kind == unix.SOCK_RAW || k.kind == unix.SOCK_PACKET)
}

// judgeKind is for a socket that is not ordinary. It returns nil for one that the gate is to make.
func (g *gate) judgeKind(c *call, k socketKind) error {
	fd, err := unix.Socket(k.family, k.kind|unix.SOCK_CLOEXEC, k.protocol) // what fails bare too is no denial
	sock.Close(fd)
	name := fmt.Sprintf("socket(%d,%d,%d)", k.family, k.kind, k.protocol)
	switch {
	case errors.Is(err, unix.EPERM) && k.isICMP() && isPrivilegedProgram(c.tid):
		program, _ := os.Readlink(proc.Dir(int(c.tid)) + "/exe")
		return fmt.Errorf("%s has lost its privileges by being traced; it needs none if the sysctl "+
			"net.ipv4.ping_group_range has its group", filepath.Base(program))
	case err != nil && g.Mode.Lists:
		return wrapShortage(err)
	case err != nil:
		return errProceed
	case k.isICMP() && !g.Lists.Allows(policy.Anywhere):
		return denied{Kind: denial.Connect, What: policy.Anywhere, Note: "it used ICMP, as ping does, " +
			"which only that entry allows"}
	case k.isICMP():
		g.allow(c.tid, policy.Anywhere)
		return nil
	case k.seesOthers() && g.Mode.Enforces:
		return denied{Kind: denial.Call, What: name, Key: "ignore"}
	}
	return g.outsideConnect(c, name)
}

// isPrivilegedProgram reports whether a thread's program is setuid, or has file capabilities.
func isPrivilegedProgram(tid uint32) bool {
	program := proc.Dir(int(tid)) + "/exe"
	if info, err := os.Stat(program); err == nil && info.Mode()&os.ModeSetuid != 0 {
		return true
	}
	_, err := unix.Getxattr(program, "security.capability", nil)
	return err == nil
}

// outsideConnect is for a call that only a rule without connect allows.
func (g *gate) outsideConnect(c *call, name string) error {
	use := denial.Use{Kind: denial.Call, What: name, Key: "ignore"}
	if g.Mode.Lists {
		return denied(use)
	} else if g.Audit {
		g.Report(int(c.tid), use)
	}
	return errProceed
}

// fastOpen is for a send that also connects. Without blocking, the kernel may just connect and have the data sent
// again.
func (g *gate) fastOpen(c *call, m message) error {
	if mayBlock(int(c.tid), int(c.number), c.args) {
		return g.outsideConnect(c, "MSG_FASTOPEN")
	}
	return g.connect(c, m.address, m.addressSize)
}

// refuse32Bit reports a call that the gate can't read. Under connect that is any call, so the program can't even exit.
func (g *gate) refuse32Bit(c *call) error {
	failure := errors.New("a 32-bit program can't run under connect, or use sockets under a policy")
	if !g.Mode.Lists {
		return failure
	}
	go func() {
		g.reportAndWait(c.tid, unknown(failure))
		if c.isWaiting() {
			_ = unix.Kill(int(c.tid), unix.SIGKILL)
		}
	}()
	return errNoReply
}
