package launch

import (
	"bytes"
	"strings"
)

// MaxLine is the longest handshake that is recognised. go-plugin's own reader
// stops at the same length.
const MaxLine = 64 << 10

// handshakeScanner finds the handshake in a plugin's stdout. Between calls it keeps at
// most 2*MaxLine bytes, however much noise comes first.
type handshakeScanner struct {
	// Core is the core version that the host demands, if that is known. It
	// tells "42" followed by "1|5|..." from a core version of 421.
	Core string
	// Exists reports whether a line's address is real. It is asked about a
	// handshake that follows noise on its line, as a log message might quote one.
	Exists func(Handshake) bool

	buffer  []byte // used again, so that noise makes no garbage
	pending []byte // the unfinished line, at the end of buffer
	cut     bool   // the start of that line has been returned as noise
}

// scanResult is what one chunk of stdout turned out to hold.
type scanResult struct {
	Noise []byte     // what precedes the handshake
	Line  *Handshake // the handshake, once it is complete
	Rest  []byte     // what follows the handshake
}

// Scan takes the next chunk. A result's bytes are valid until the next call. The
// scanner's work is done once a result has a Line.
func (s *handshakeScanner) Scan(chunk []byte) scanResult {
	searched := len(s.pending)
	if searched < len(s.buffer) {
		s.buffer = append(s.buffer[:0], s.pending...)
	}
	s.buffer = append(s.buffer, chunk...)
	data := s.buffer
	start := 0
	for {
		n := bytes.IndexByte(data[searched:], '\n')
		if n < 0 {
			break
		}
		end := searched + n + 1
		if text := data[start:end]; bytes.IndexByte(text, '|') >= 0 {
			if line, at, ok := s.find(string(text)); ok {
				return scanResult{Noise: data[:start+at], Line: &line, Rest: data[end:]}
			}
		}
		start, searched, s.cut = end, end, false
	}
	if len(data)-start > 2*MaxLine {
		start, s.cut = len(data)-MaxLine, true
	}
	s.pending = data[start:]
	return scanResult{Noise: data[:start]}
}

// End takes the end of stdout, which also ends an unfinished line.
func (s *handshakeScanner) End() scanResult {
	text := s.pending
	s.pending = nil
	if line, at, ok := s.find(string(text)); ok {
		return scanResult{Noise: text[:at], Line: &line}
	}
	return scanResult{Noise: text}
}

// find returns the handshake that ends text, and its offset.
func (s *handshakeScanner) find(text string) (Handshake, int, bool) {
	whole, isWhole := ParseHandshake(text)
	isWhole = isWhole && !s.cut && len(text) <= MaxLine

	// Noise need not end in a newline, so look back from the last network
	// field. All core versions so far are one digit long.
	network := max(strings.LastIndex(text, "|unix|"), strings.LastIndex(text, "|tcp|"), 0)
	at := len(strings.TrimRight(text[:network], digits)) - len("1|")
	if at < 0 || len(text)-at > MaxLine {
		return whole, 0, isWhole
	}
	tail, ok := ParseHandshake(text[at:])
	if isWhole && len(tail.Extra) == len(whole.Extra) && (whole.Core == tail.Core || tail.Core != s.Core) {
		return whole, 0, true
	}
	if ok && s.Exists(tail) {
		return tail, at, true
	}
	return whole, 0, isWhole
}
