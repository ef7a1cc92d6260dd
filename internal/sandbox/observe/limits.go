package observe

import "time"

const (
	// maxExecuted counts what one execve opens: a script, its interpreter, and that program's loader.
	maxExecuted = 3
	// maxTries is how often a call is made again, if its file is replaced while the tracer looks at it.
	maxTries = 8
	// maxSearched is how many files below a Python script's directory are searched for a module.
	maxSearched = 10000
	// creatorWait ends a new thread's wait for word from its creator, which may have been killed.
	creatorWait = 5 * time.Second
	// releasePoll is how long a held thread may stay stopped after its release.
	releasePoll = time.Millisecond
)
