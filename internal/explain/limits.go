package explain

import "time"

// answerTimeout is how long a plugin may take over the first reply on its socket. That reply is
// part of setting up the connection, so it never waits for a cloud. gRPC, and so Terraform, gives
// up on a connection after 20 s, and the plugin has to be named before then.
const answerTimeout = 15 * time.Second

const (
	// maxWords bounds a quotation, in characters, to keep a finding at a few lines.
	maxWords = 300
	// maxLine is how many bytes of one line are read. It holds the usual line of a JSON log.
	maxLine = 4096
	// tailSize is how many of the last bytes of a serving plugin's stderr and stdout are kept, to explain its exit.
	tailSize = 8 << 10
	// maxCrashHeading is how many bytes Go's runtime needs at most to say that a signal has crashed it.
	maxCrashHeading = 200
)
