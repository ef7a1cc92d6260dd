package wrap

import "time"

// killTimeout is how long a wrapper that has told its host of a failure waits to be killed for it.
const killTimeout = 250 * time.Millisecond
