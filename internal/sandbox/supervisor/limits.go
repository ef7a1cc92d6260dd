package supervisor

import "time"

const (
	// lastNewsTimeout is how long a wrapper waits for the denials of a plugin that has ended.
	lastNewsTimeout = time.Second
	// exitTimeout is how long it then waits for the supervisor, so as to leave no zombie. The supervisor stays
	// for longer if the plugin has left a daemon.
	exitTimeout = 50 * time.Millisecond

	// MaxDenials is how many fit in one message to the watcher, even with the longest paths.
	MaxDenials = 20

	// An interrupted host tells its providers to cancel their work. That takes milliseconds, but nothing shows when it
	// is done. So a denied call is held for minHold, and then for as long as either is busy, up to maxHold.
	minHold, maxHold = time.Second, 10 * time.Second
	// planHold is how long a plan's denied call is held after the second interrupt. By then the host must have seen that
	// it is cancelled, which can take two requests to its backend. But a host that is still validating heeds no
	// interrupt, and waits for the call. It exits five seconds after the second one, and has to unlock the state before.
	planHold = 2 * time.Second
	// interruptGap keeps two interrupts from arriving as one.
	interruptGap = 200 * time.Millisecond
)

const (
	// maxExecuted counts what one execve opens: a script, its interpreter, and that program's loader.
	maxExecuted = 3
	// maxTries is how often a call is made again, if its file is replaced while the tracer looks at it.
	maxTries = 8
	// creatorWait ends a new thread's wait for word from its creator, which may have been killed.
	creatorWait = 5 * time.Second
	// releasePoll is how long a held thread may stay stopped after its release.
	releasePoll = time.Millisecond
)
