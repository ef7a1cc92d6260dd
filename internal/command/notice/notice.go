// Package notice is what wrappers, keepers, supervisors and the watchers of inner runs tell the watcher, and the server
// that receives it. A wrapper's own stderr ends in the host's debug log, so the watcher, which has the stderr that
// `shim run` was given, prints on its behalf. Senders use uplink.Send and uplink.Post.
package notice

import (
	"github.com/plugin-shim/plugin-shim/internal/explain/report"
	"github.com/plugin-shim/plugin-shim/internal/launch"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/denial"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/supervisor"
	"github.com/plugin-shim/plugin-shim/internal/sys/uplink"
)

// Notice is one message. Any part may be missing.
type Notice struct {
	supervisor.News
	Usage *launch.Usage `json:",omitempty"`

	Text string `json:",omitempty"` // for the user's screen, once in a run
	// OutOfMemory is the cause to show for a plugin that the kernel killed for its memory.
	OutOfMemory string `json:",omitempty"`

	// Launch is the number of the launch that the notice is about. On a uplink.Line only the first, with Start, has it.
	Launch int           `json:",omitempty"`
	Start  *report.Start `json:",omitempty"`

	// An inner run sends these as it ends.
	Inner        *report.Summary `json:",omitempty"`
	InnerDenials []denial.Denial `json:",omitempty"`

	// Hold comes with a descriptor, which the watcher keeps open until the run ends.
	// It is the name of a listening socket, or the real path of a locked directory.
	Hold string `json:",omitempty"`
	File int    `json:"-"`
}

// SendNews sends a supervisor's news to the watcher with this address.
func SendNews(watcher string, news supervisor.News) error {
	return uplink.Send(watcher, Notice{News: news})
}

// PostUsage posts what a plugin has used, on the line of its launch.
func PostUsage(line int, used launch.Usage) {
	uplink.Post(&uplink.Line{FD: line}, Notice{Usage: &used})
}
