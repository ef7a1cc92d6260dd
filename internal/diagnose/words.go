package diagnose

import (
	"bytes"
	"encoding/json"
	"strings"
)

// maxWords bounds a quoted line, to keep a finding at a line or two.
const maxWords = 300

// LastWords picks the line that best explains an exit from all that a plugin
// prints, in bounded memory: the first that opens a crash or a loader's
// complaint, since only detail follows those, or else the last two.
type LastWords struct {
	line, last, previous []byte
	settled              bool
}

var openers = []string{"panic: ", "fatal error: ", "Error loading shared library "}

// Add takes the next chunk of output.
func (w *LastWords) Add(chunk []byte) {
	for part := range bytes.Lines(chunk) {
		if w.settled {
			return
		}
		w.line = append(w.line, part[:min(len(part), 4096-len(w.line))]...)
		if part[len(part)-1] == '\n' {
			w.endLine()
		}
	}
}

func (w *LastWords) endLine() {
	if line := bytes.TrimSpace(w.line); len(line) > 0 {
		w.previous, w.last = w.last, append(w.previous[:0], line...)
		for _, opener := range openers {
			if bytes.HasPrefix(line, []byte(opener)) {
				w.settled, w.previous = true, nil
			}
		}
	}
	w.line = w.line[:0]
}

// String returns the words, or "" if there were none.
func (w *LastWords) String() string {
	lines := [][]byte{w.previous, w.last}
	if unfinished := bytes.TrimSpace(w.line); len(unfinished) > 0 {
		lines = [][]byte{w.last, unfinished}
	}
	words := []rune(strings.TrimSpace(readable(lines[0]) + " " + readable(lines[1])))
	if last := []rune(readable(lines[1])); len(last) > maxWords {
		return string(last[:maxWords]) + "…"
	} else if len(words) > maxWords {
		return string(last)
	}
	return string(words)
}

// readable unpacks the JSON log lines that go-plugin writes.
func readable(line []byte) string {
	var entry struct {
		Message string `json:"@message"`
		Error   string `json:"error"`
	}
	if json.Unmarshal(line, &entry) != nil || entry.Message == "" {
		return string(line)
	}
	return strings.TrimSuffix(entry.Message+": "+entry.Error, ": ")
}
