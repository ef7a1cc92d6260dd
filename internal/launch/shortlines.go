package launch

import (
	"io"
)

// shortLines passes on a plugin's stdout, and breaks each line that is too long for go-plugin's host. That host throws
// away what follows the handshake. But it stops reading at such a line, and the plugin then hangs in its write.
type shortLines struct {
	To io.Writer

	length int    // of the unfinished line
	broken []byte // used again, so that output makes no garbage
}

func (s *shortLines) Write(chunk []byte) (int, error) {
	s.broken = s.broken[:0]
	for _, b := range chunk {
		if b == '\n' {
			s.length = 0
		} else if s.length++; s.length == MaxLine { // which leaves no room for the line break
			s.broken, s.length = append(s.broken, '\n'), 1
		}
		s.broken = append(s.broken, b)
	}
	_, err := s.To.Write(s.broken)
	return len(chunk), err
}
