package launch

import (
	"bytes"
	"io"
)

// shortLines passes on a plugin's stdout, and breaks each line that is too long for go-plugin's host. That host throws
// away what follows the handshake. But it stops reading at such a line, and the plugin then hangs in its write.
type shortLines struct {
	To io.Writer

	length int // of the unfinished line
}

func (s *shortLines) Write(chunk []byte) (written int, err error) {
	const longest = MaxLine - len("\n")
	for written < len(chunk) && err == nil {
		if s.length == longest && chunk[written] != '\n' {
			s.length = 0
			_, err = io.WriteString(s.To, "\n")
			continue
		}
		// No line can grow too long within this part.
		part := chunk[written:min(len(chunk), written+max(1, longest-s.length))]
		if end := bytes.LastIndexByte(part, '\n'); end >= 0 {
			s.length = len(part) - end - 1
		} else {
			s.length += len(part)
		}
		var n int
		n, err = s.To.Write(part)
		written += n
	}
	return written, err
}
