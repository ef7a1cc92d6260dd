package watch

import "time"

// How long the end of a run waits, at most, for plugins that are still running. Those
// whose host was killed take up to three seconds to end, and a report waits for them.
const (
	endTimeout    = 250 * time.Millisecond
	reportTimeout = 4 * time.Second
)

// hostTimeout bounds what the watcher does while the host stands still.
const hostTimeout = 500 * time.Millisecond

// maxPrograms bounds the cache of what is known of programs' files.
const maxPrograms = 1024

// auditTimeout is how long an audited host is kept from exiting, for the supervisors of plugins that it has just ended.
const auditTimeout = time.Second

// maxHiddenWarnings bounds those that are kept for the case that the host fails.
const maxHiddenWarnings = 20
