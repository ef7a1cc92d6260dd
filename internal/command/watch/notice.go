package watch

import (
	"github.com/plugin-shim/plugin-shim/internal/explain"
	"github.com/plugin-shim/plugin-shim/internal/launch"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/denial"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/supervisor"
	"github.com/plugin-shim/plugin-shim/internal/sys/wire"
)

// This file is what wrappers, keepers, supervisors and the watchers of inner runs tell the watcher. A wrapper's own
// stderr ends in the host's debug log, so the watcher, which has the stderr that `shim run` was given, prints on its
// behalf. Senders use wire.Send and wire.Post.

// Notice is one message. Any part may be missing.
type Notice struct {
	supervisor.News
	Usage *launch.Usage `json:",omitempty"`

	Text string `json:",omitempty"` // for the user's screen, once in a run
	// OutOfMemory is the cause to show for a plugin that the kernel killed for its memory.
	OutOfMemory string `json:",omitempty"`

	// Launch is the number of the launch that the notice is about. On a wire.Uplink only the first, with Start, has it.
	Launch int               `json:",omitempty"`
	Start  *explain.Launched `json:",omitempty"`

	// An inner run sends these as it ends.
	Inner        *explain.Summary `json:",omitempty"`
	InnerDenials []denial.Denial  `json:",omitempty"`

	// Hold comes with a descriptor, which the watcher keeps open until the run ends.
	// It is the name of a listening socket, or the real path of a locked directory.
	Hold string `json:",omitempty"`
	File int    `json:"-"`

	Sender int `json:"-"` // its pid
}

// SendNews sends a supervisor's news to the watcher with this address.
func SendNews(watcher string, news supervisor.News) error {
	return wire.Send(watcher, Notice{News: news})
}

// PostUsage posts what a plugin has used, on the line of its launch.
func PostUsage(line int, used launch.Usage) {
	wire.Post(&wire.Uplink{FD: line}, Notice{Usage: &used})
}
