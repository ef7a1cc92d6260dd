package diagnose

import (
	"bytes"
	"cmp"
	"encoding/json"
	"slices"
	"strings"
	"unicode/utf8"
)

// maxWords bounds a quotation, in characters, to keep a finding at a few lines.
const maxWords = 300

// LastWords picks what best explains an exit from all that a plugin prints, in
// bounded memory. In order of preference, that is:
//
//   - the line that opens a crash, since only detail follows it;
//   - everything but routine logs and indented detail, if that is short;
//   - the last error line (or else the first line), and the last line;
//   - the last line of routine log or detail.
type LastWords struct {
	pending []byte // the unfinished line

	crash     string
	short     string // all plain and error lines, until they are too long
	key, last string
	filler    string
}

// crashOpeners are found in the first line with which a runtime or loader gives up.
var crashOpeners = []string{
	"panic: ", "fatal error: ", "runtime: failed to create new OS thread", "runtime/cgo: pthread_create failed",
	"SIGSEGV: ", "SIGILL: ", "SIGABRT: ", "SIGBUS: ", "SIGFPE: ", "SIGSYS: ", "SIGTRAP: ", // Go
	"Error loading shared library ", // musl
	"Exception in thread ",          // Java
	"thread '",                      // Rust
}

// Add takes the next chunk of output.
func (w *LastWords) Add(chunk []byte) {
	for part := range bytes.Lines(chunk) {
		w.pending = append(w.pending, part[:min(len(part), 4096-len(w.pending))]...)
		if part[len(part)-1] == '\n' {
			w.addLine(string(w.pending))
			w.pending = w.pending[:0]
		}
	}
}

func (w *LastWords) addLine(raw string) {
	line, level := readLog(strings.TrimSpace(raw))
	switch {
	case line == "":
	case w.crash != "":
		if strings.HasSuffix(w.crash, ":") && len(w.crash) < maxWords { // Rust gives the message on the next line
			w.crash += " " + line
		}
	case slices.ContainsFunc(crashOpeners, func(opener string) bool { return strings.HasPrefix(line, opener) }):
		w.crash = line
	case level == routine, level == plain && (raw[0] == ' ' || raw[0] == '\t'):
		w.filler = line
	default:
		if utf8.RuneCountInString(w.short) <= maxWords {
			w.short = strings.TrimSpace(w.short + " " + line)
		}
		if w.last = line; level == failure || w.key == "" {
			w.key, w.last = line, ""
		}
	}
}

// String returns the words, or "" if there were none.
func (w *LastWords) String() string {
	all := *w
	all.addLine(string(w.pending))
	switch {
	case all.crash != "" || all.short == "":
		return shorten(cmp.Or(all.crash, all.filler), maxWords)
	case utf8.RuneCountInString(all.short) <= maxWords:
		return all.short
	case all.last == "":
		return shorten(all.key, maxWords)
	}
	key := shorten(all.key, max(maxWords/2, maxWords-4-utf8.RuneCountInString(all.last)))
	return shorten(key+" … "+all.last, maxWords)
}

func shorten(text string, limit int) string {
	if runes := []rune(text); len(runes) > limit {
		return string(runes[:limit]) + "…"
	}
	return text
}

type logLevel int

const (
	plain   logLevel = iota
	routine          // trace, debug or info
	failure
)

// readLog finds the level of a line, and unpacks the JSON that hclog and slog write.
func readLog(line string) (string, logLevel) {
	start := strings.ToLower(line[:min(len(line), 80)]) // a level follows at most a time and a name
	if strings.HasPrefix(line, "{") {
		var entry struct {
			Message string `json:"@message"`
			HCLevel string `json:"@level"`
			Msg     string `json:"msg"`
			Level   string `json:"level"`
			Error   string `json:"error"`
		}
		if json.Unmarshal([]byte(line), &entry) == nil && entry.Message+entry.Msg != "" {
			line = strings.TrimSuffix(entry.Message+entry.Msg+": "+entry.Error, ": ")
			start = "[" + strings.ToLower(entry.HCLevel+entry.Level) + "]"
		}
	}
	has := func(levels ...string) bool {
		return slices.ContainsFunc(levels, func(level string) bool {
			return strings.Contains(start, "["+level+"]") || strings.Contains(start, "level="+level) || strings.HasPrefix(start, level+":")
		})
	}
	switch {
	case has("trace", "debug", "info"):
		return line, routine
	case has("error", "err", "fatal"), strings.Contains(start, "error: "), strings.Contains(start, "exception: "):
		return line, failure
	}
	return line, plain
}
