package network

import (
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/sandbox/denial"
)

// This file turns a result into the plugin's answer and a report. It keeps the gate's own failures apart from both
// denials and what the kernel says of the plugin's call.

var (
	errProceed = errors.New("the plugin's own call runs")
	errNoReply = errors.New("the call is answered already, or later, or its caller has left")
)

// denied is the result of a call that the policy refuses.
type denied denial.Use

func (d denied) Error() string { return d.What + " is not allowed" }

// finish answers a call. Only a bare errno is the call's own result. Any other error, and a wrapped errno, is a
// failure of the gate, which is reported as such.
func (g *gate) finish(c *call, result error) {
	errno, isBare := result.(unix.Errno) //nolint:errorlint // see above
	var refusal denied
	isDenied := errors.As(result, &refusal)
	var release <-chan struct{}
	switch {
	case errors.Is(result, errNoReply):
		return
	case result == nil, isBare:
	case errors.Is(result, errProceed):
		c.flags = unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE
	case isDenied:
		refusal.Refused = true
		errno, release = unix.EACCES, g.Report(int(c.tid), denial.Use(refusal))
	case !c.isWaiting():
		return // the gate could not look into a thread that has left
	default:
		errno, release = unix.ENOBUFS, g.Report(int(c.tid), unknown(result))
		if !g.Mode.Enforces { // an audit refuses nothing
			errno, c.flags = 0, unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE
		}
	}
	if release == nil {
		g.Signals.answer(c, errno)
		return
	}
	go func() {
		<-release
		g.Signals.answer(c, errno)
	}()
}

func unknown(failure error) denial.Use {
	return denial.Use{Kind: denial.Unknown, What: failure.Error(), Refused: true}
}

// wrapShortage is for the error of a system call that the gate has made for the plugin. A lack of descriptors or memory
// becomes a failure of the gate, and any other errno stays the call's own result.
func wrapShortage(err error) error {
	if isShortage(err) {
		return fmt.Errorf("its supervisor has run out of descriptors or memory (%w)", err)
	}
	return err
}

func isShortage(err error) bool {
	shortages := []error{unix.EMFILE, unix.ENFILE, unix.ENOMEM, unix.ENOBUFS}
	return slices.ContainsFunc(shortages, func(shortage error) bool { return errors.Is(err, shortage) })
}

// allow tells an audit of a destination that the plugin has used.
func (g *gate) allow(tid uint32, destinations ...string) {
	for _, what := range destinations {
		if g.Audit {
			g.Report(int(tid), denial.Use{Kind: denial.Connect, What: what})
		}
	}
}

// reportAndWait is for the goroutines that serve a resolver or a proxy's connection, which can wait.
func (g *gate) reportAndWait(tid uint32, use denial.Use) {
	if !use.Refused && !g.Audit {
		return
	} else if release := g.Report(int(tid), use); release != nil {
		<-release
	}
}
