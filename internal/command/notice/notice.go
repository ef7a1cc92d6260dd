// Package notice carries messages to the watcher, from wrappers, supervisors and
// the watchers of inner runs. A wrapper's own stderr ends in the host's debug log,
// so the watcher, which has the stderr that `shim run` was given, prints on its
// behalf.
//
// A notice is a line of JSON. An inner run may be of another release, so the
// fields of a Summary may only be added to.
package notice

import (
	"time"

	"github.com/plugin-shim/plugin-shim/internal/sandbox/denial"
)

// Notice is one message. Any part may be missing.
type Notice struct {
	Text string `json:",omitempty"` // for the user's screen
	Once bool   `json:",omitempty"` // don't show the same Text again
	// OutOfMemory is the cause to show for a plugin that the kernel killed for its memory.
	OutOfMemory string `json:",omitempty"`

	Denials []denial.Denial `json:",omitempty"`
	Audited []denial.Denial `json:",omitempty"` // by the paths of their plugins

	Launch int      // the number of the launch that the rest concerns
	Start  *Start   `json:",omitempty"`
	Usage  *Usage   `json:",omitempty"`
	Inner  *Summary `json:",omitempty"`

	// Hold comes with a descriptor, which the watcher keeps open until the run ends.
	// It is the name of a listening socket, or the real path of a locked directory.
	Hold string `json:",omitempty"`
	File int    `json:"-"`
}

// MaxDenials is how many fit in one notice, even with the longest paths.
const MaxDenials = 20

// Start is what a wrapper says once it knows what applies to its plugin.
type Start struct {
	Matched  []string // patterns of --offline
	Confined bool     // and no supervisor reports the files that it is denied
}

// Usage has those figures of a launch that have become known. Each only ever grows.
type Usage struct {
	Start        time.Duration // until the handshake; 0 if there was none
	CPU          time.Duration
	PeakMemory   int64
	RelayedBytes int64
	Ended        int64 // in Unix nanoseconds
	Failed       bool
}

// Summary is what a whole run came to.
type Summary struct {
	Plugins  []Plugin
	Matched  []string
	Confined []string // the confined plugins whose denials are unseen
	Spans    []Span   `json:",omitempty"`
	// Incomplete says that some launches may have passed another watcher, which
	// did not report them.
	Incomplete bool
	// RootStatus is set by an inner run that had replaced the outer run's process.
	RootStatus *int `json:",omitempty"`
}

// Plugin is one row of the report. Its JSON is an interface: fields may only be added.
type Plugin struct {
	Name            string  `json:"name"`
	Launches        int     `json:"launches"`
	Failures        int     `json:"failures"`
	StartSeconds    float64 `json:"start_seconds"`
	CPUSeconds      float64 `json:"cpu_seconds"`
	PeakMemoryBytes int64   `json:"peak_memory_bytes"`
	RelayedBytes    int64   `json:"relayed_bytes"`
	// The most launches that ran at once, and the highest sum of the peaks of such launches.
	PeakProcesses        int   `json:"peak_processes"`
	PeakTotalMemoryBytes int64 `json:"peak_total_memory_bytes"`
}

// Span is when one launch ran, in Unix nanoseconds.
type Span struct {
	Name                 string
	From, To, PeakMemory int64
}
