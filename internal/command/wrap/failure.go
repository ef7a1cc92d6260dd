package wrap

import (
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/explain"
	"github.com/plugin-shim/plugin-shim/internal/launch"
	"github.com/plugin-shim/plugin-shim/internal/launch/hosts"
	"github.com/plugin-shim/plugin-shim/internal/sys/finding"
)

// This file is how a host hears that it has no plugin.

// killTimeout is how long a wrapper that has told its host of a failure waits to be killed for it.
const killTimeout = 250 * time.Millisecond

// StartedByHost reports whether a host is waiting for our handshake.
func StartedByHost() bool { return hosts.StartedAsPlugin(os.Environ()) }

// NotStarted reports why there is no plugin, and returns the status to exit with.
func NotStarted(err error) int {
	fmt.Fprint(os.Stderr, finding.Render(err))
	stdout, _ := os.Stdout.Stat()
	if stderr, _ := os.Stderr.Stat(); !os.SameFile(stdout, stderr) {
		tellHost(err)
	}
	_, _, status := finding.Split(err)
	return status
}

// tellHost prints a failure where the handshake belongs.
func tellHost(err error) {
	_, _ = os.Stdout.WriteString(launch.FailureLine(err))
	// A host kills us once it has the line. If we exit first, go-plugin before
	// 1.5 may report only that.
	if StartedByHost() && isPipe(1) {
		for err := error(unix.EINTR); errors.Is(err, unix.EINTR); {
			_, err = unix.Poll([]unix.PollFd{{Fd: 1}}, int(killTimeout.Milliseconds()))
		}
	}
}

// tellFailure reports why a plugin that had started is gone.
func (r *reporter) tellFailure(err error) {
	switch {
	case r.goHost != nil:
		r.goHost.send(launch.Event{Failure: launch.ProblemOf(err)})
	case r.describing:
		r.Warn(explain.NoDescription(err)) // Packer throws the output of describe away
	case errors.Is(err, unix.EPIPE):
		fmt.Fprint(os.Stderr, finding.Render(err)) // stdout is what failed
	default:
		tellHost(err)
	}
}

// notStarted is NotStarted for a launch that has been decided.
func (r *reporter) notStarted(err error) int {
	if r.goHost == nil && !r.describing {
		return NotStarted(err)
	}
	r.tellFailure(err)
	_, _, status := finding.Split(err)
	return status
}
