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
	// replyTime lets a provider reply to its cancelled requests before it is killed.
	replyTime = 5 * time.Second
	// interruptGap keeps two interrupts from arriving as one.
	interruptGap = 200 * time.Millisecond
)
