package observe

import "time"

const (
	// maxScript is how much of a script is searched. Bundled JavaScript can be far larger, and is library code.
	maxScript = 4 << 20
	// maxExecuted counts what one execve opens: a script, its interpreter, and that program's loader.
	maxExecuted = 3
	// releasePoll is how long a held thread may stay stopped after its release.
	releasePoll = time.Millisecond
)
