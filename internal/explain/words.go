package explain

import (
	"bytes"
	"cmp"
	"encoding/json"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/sys/unix"
)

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

// lastWords picks what best explains an exit from all that a plugin prints, in
// bounded memory. In order of preference, that is:
//
//   - the line that opens a crash, since only detail follows it;
//   - everything but routine logs and indented detail, if that is short;
//   - the first and the last error (or else the first line), and the last line;
//   - the last line of routine log or detail.
type lastWords struct {
	File string // the plugin's, which a quotation gives without its directory

	pending []byte // the unfinished line

	crash                 string // the line that opens a crash
	short                 string // all plain and error lines, until they are too long
	first                 string // the first plain line, unless an error came before it
	firstError, lastError string
	last                  string // the last plain line, unless it is first or an error follows it
	filler                string // the last line of routine log or indented detail
	listing               bool   // an error that ends in a colon is giving its reasons
	telling               bool   // some line is more than a warning, routine log or detail
}

// mostTelling returns the words that best explain an exit. They are stderr's,
// where programs complain, unless that has only log lines and stdout has more.
func mostTelling(stderr, stdout *lastWords) string {
	if stdout.finished().telling && !stderr.finished().telling {
		return stdout.String()
	}
	return cmp.Or(stderr.String(), stdout.String())
}

var debugMarks = []string{"[trace]", "[debug]", `level":"trace"`, `level":"debug"`, "level=debug"}

// lastSaid returns the line that best explains an exit in mid-run. Earlier errors may
// have nothing to do with it, so that is the last one above the debug level, or else indented detail.
func lastSaid(tail, file string) (words string, level logLevel) {
	if len(tail) == tailSize { // its first line has lost its start, and with that its level
		_, tail, _ = strings.Cut(tail, "\n")
	}
	for _, raw := range slices.Backward(strings.Split(tail, "\n")) {
		line, level := readLog(strings.TrimSpace(raw))
		line = withoutDirectory(line, file)
		isDebug := slices.ContainsFunc(debugMarks, func(mark string) bool {
			return strings.Contains(strings.ToLower(raw), mark)
		})
		if line == "" || isDebug || isGoPluginsOwn(line, level) {
			continue
		}
		if raw[0] != ' ' && raw[0] != '\t' {
			return shorten(line, maxWords), level
		}
		words = cmp.Or(words, line)
	}
	return shorten(words, maxWords), routine
}

// isGoPluginsOwn recognises what go-plugin logs at every start, which explains nothing.
func isGoPluginsOwn(line string, level logLevel) bool {
	return level == routine &&
		(strings.Contains(line, "plugin address") || strings.Contains(line, "configuring server automatic mTLS"))
}

// signalOfGoCrash returns the name of a signal of which Go's runtime says that it has ended the program, or "".
// The runtime then exits with status 2. It has two ways to say so:
//
//	SIGILL: illegal instruction      fatal error: fault
//	PC=0x4a1b20 m=0 sigcode=2        [signal SIGBUS: bus error code=0x2 ...
func signalOfGoCrash(stderr []byte) string {
	lastLine := func(text []byte) []byte { return text[bytes.LastIndexByte(text, '\n')+1:] }
	var heading []byte
	if before, _, found := bytes.Cut(stderr, []byte("\nPC=0x")); found {
		heading = lastLine(before)
	} else if before, after, found := bytes.Cut(stderr, []byte("\n[signal ")); found {
		if bytes.HasPrefix(lastLine(before), []byte("fatal error: ")) { // not a panic, as at a nil pointer
			heading = after
		}
	}
	name, _, found := bytes.Cut(heading[max(0, bytes.Index(heading, []byte("SIG"))):], []byte(": "))
	if !found || unix.SignalNum(string(name)) == 0 {
		return ""
	}
	return string(name)
}

// crashOpeners are found in the first line with which a runtime or loader gives up.
var crashOpeners = []string{
	"panic: ", "fatal error: ", "runtime: failed to create new OS thread", "runtime/cgo: pthread_create failed",
	"SIGSEGV: ", "SIGILL: ", "SIGABRT: ", "SIGBUS: ", "SIGFPE: ", "SIGSYS: ", "SIGTRAP: ", // Go
	muslLacksLibrary, muslLacksSymbol,
	"Exception in thread ", // Java
}

func opensCrash(line string) bool {
	if strings.HasPrefix(line, "thread '") { // Rust
		return strings.Contains(line, " panicked") || strings.Contains(line, " has overflowed")
	}
	return slices.ContainsFunc(crashOpeners, func(opener string) bool { return strings.HasPrefix(line, opener) })
}

// Add takes the next chunk of output.
func (w *lastWords) Add(chunk []byte) {
	for part := range bytes.Lines(chunk) {
		w.pending = append(w.pending, part[:min(len(part), maxLine-len(w.pending))]...)
		if part[len(part)-1] == '\n' {
			w.addLine(string(w.pending))
			w.pending = w.pending[:0]
		}
	}
}

func (w *lastWords) addLine(raw string) {
	line, level := readLog(strings.TrimSpace(raw))
	if line == "" || isGoPluginsOwn(line, level) {
		return
	}
	line = withoutDirectory(line, w.File)
	indented := raw[0] == ' ' || raw[0] == '\t'
	w.listing = w.listing && indented
	w.telling = w.telling || level == failure || level == plain && !indented || opensCrash(line)
	switch {
	case w.crash != "":
		if strings.HasSuffix(w.crash, ":") { // Rust gives the message on the next line
			extend(&w.crash, line)
		}
	case opensCrash(line):
		w.crash = line
	case w.listing:
		extend(&w.short, line)
		extend(&w.lastError, line)
		if strings.HasPrefix(w.lastError, w.firstError) { // they are the same error
			w.firstError = w.lastError
		}
	case level == routine, level != failure && indented:
		w.filler = line
	case level == failure:
		extend(&w.short, line)
		w.firstError, w.lastError, w.last = cmp.Or(w.firstError, line), line, ""
		w.listing = strings.HasSuffix(line, ":")
	case w.short == "":
		w.short, w.first = line, line
	default:
		extend(&w.short, line)
		w.last = line
	}
}

// extend adds a line to text, unless that is too long to quote already.
func extend(text *string, line string) {
	if utf8.RuneCountInString(*text) <= maxWords {
		*text = strings.TrimSpace(*text + " " + line)
	}
}

// finished returns a copy that has taken in the unfinished line.
func (w *lastWords) finished() lastWords {
	all := *w
	all.addLine(string(w.pending))
	return all
}

// String returns the words, or "" if there were none.
func (w *lastWords) String() string {
	all := w.finished()
	switch {
	case all.crash != "" || all.short == "":
		return shorten(cmp.Or(all.crash, all.filler), maxWords)
	case utf8.RuneCountInString(all.short) <= maxWords:
		return all.short
	}
	parts := slices.Compact([]string{cmp.Or(all.firstError, all.first), all.lastError, all.last})
	parts = slices.DeleteFunc(parts, func(part string) bool { return part == "" })
	// Each part gets an equal share, or more if the later ones leave it room.
	const gap = " … "
	for i := range parts[:len(parts)-1] {
		others := utf8.RuneCountInString(strings.Join(parts, gap)) - utf8.RuneCountInString(parts[i])
		parts[i] = shorten(parts[i], max(maxWords/len(parts), maxWords-1-others))
	}
	return shorten(strings.Join(parts, gap), maxWords)
}

// withoutDirectory cuts each path of a plugin's file down to the file's name. Loaders and shells
// start a complaint with that path, which is often so long that a quotation would end before the cause.
func withoutDirectory(line, file string) string {
	name := filepath.Base(file)
	var short strings.Builder
	for {
		before, after, found := strings.Cut(line, "/"+name)
		if !found {
			return short.String() + line
		}
		if after == "" || strings.ContainsAny(after[:1], ` :;,'")`) {
			// The directory that the plugin was started from may have spaces. Any other starts after the last one.
			before = strings.TrimSuffix(before, filepath.Dir(file))
			short.WriteString(before[:strings.LastIndexAny(before, ` '"(=`)+1] + name)
		} else {
			short.WriteString(before + "/" + name) // the start of another path
		}
		line = after
	}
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
	warning
	failure
)

// readLog finds the level of a line, and unpacks the JSON that hclog and slog write.
func readLog(line string) (string, logLevel) {
	start := strings.ToLower(line[:min(len(line), 80)])
	if strings.HasPrefix(line, "{") {
		var entry struct {
			Message string `json:"@message"`
			HCLevel string `json:"@level"`
			Msg     string `json:"msg"`
			Level   string `json:"level"`
			Error   string `json:"error"`
			Err     string `json:"err"`
		}
		err := json.Unmarshal([]byte(line), &entry)
		if err == nil && entry.Message+entry.Msg != "" {
			line = strings.TrimSuffix(entry.Message+entry.Msg+": "+cmp.Or(entry.Error, entry.Err), ": ")
			start = "[" + strings.ToLower(entry.HCLevel+entry.Level) + "]"
		}
	}
	has := func(levels ...string) bool {
		return slices.ContainsFunc(levels, func(level string) bool {
			before, _, bracketed := strings.Cut(start, "["+level+"]")
			return bracketed && isLogPrefix(before) ||
				strings.Contains(start, "level="+level) || strings.HasPrefix(start, level+":")
		})
	}
	switch {
	case has("trace", "debug", "info"):
		return line, routine
	case has("error", "err", "fatal"), strings.Contains(start, "error: "), strings.Contains(start, "exception: "):
		return line, failure
	case has("warn", "warning"):
		return line, warning
	}
	return line, plain
}

// isLogPrefix reports whether text is at most a time and a name, as loggers put
// before the level. It tells their lines from a sentence that mentions a level.
func isLogPrefix(text string) bool {
	hasDigit := func(word string) bool { return strings.ContainsAny(word, "0123456789") }
	words := slices.DeleteFunc(strings.Fields(text), hasDigit)
	return len(words) <= 2 // a month may be spelled out
}
