package explain

import (
	"fmt"
	"time"

	"github.com/plugin-shim/plugin-shim/internal/sys/finding"
)

// Silent explains a plugin that has not printed its handshake.
func Silent(name string, after time.Duration, a Activity, lastWords string) *finding.Finding {
	cause := fmt.Sprintf("%s has printed no handshake after %.0f s (hosts give up at 60 s)", name, after.Seconds())
	found := stuck(cause, after, a, lastWords)
	found.Kind = finding.ErrNoHandshake
	return found
}

// stuck adds to a cause what the plugin is doing.
func stuck(cause string, after time.Duration, a Activity, lastWords string) *finding.Finding {
	found := &finding.Finding{Cause: cause}
	const high = 10 // percent
	var state string
	switch {
	case !a.Known:
		found.Remedy = "check what it is waiting for, and that it is a plugin"
	case a.Stopped:
		state, found.Remedy = "is stopped", "continue it with SIGCONT"
	case a.InKernel && a.Pressure.Memory >= high:
		state, found.Remedy = "is starved of memory", moreMemory
	case a.Runnable > after/4 && a.Runnable > a.CPU:
		state, found.Remedy = "is starved of CPU", "run fewer jobs at once, or give the runner more CPU"
	case a.CPU > after/4:
		state, found.Remedy = "is running", "it is busy with work of its own, which TF_LOG=debug may show"
	case a.InKernel:
		state, found.Remedy = "is waiting for a disk", "check the load on the file system that holds it"
	default:
		state, found.Remedy = "is waiting", "check what for, such as input, a lock or the network, and that it is a plugin"
	}
	if a.Known {
		found.Cause += fmt.Sprintf(": it %s, having run for %.1f s and waited %.1f s for a processor",
			state, a.CPU.Seconds(), a.Runnable.Seconds())
	}
	if p := a.Pressure; p.Of != "" {
		found.Cause += fmt.Sprintf(", and the pressure on %s is %.0f%% for CPU and %.0f%% for memory",
			p.Of, p.CPU, p.Memory)
	}
	if lastWords != "" {
		found.Cause += "; it last said: " + lastWords
	}
	return found
}
