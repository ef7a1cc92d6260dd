package variables

import (
	"bufio"
	"debug/elf"
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/plugin-shim/plugin-shim/internal/sys/paths"
)

// GuessNote is said of a variable that Guess has found.
const GuessNote = "a guess, as the plugin's file has that name; if the plugin does not need it, put it in ignore"

// Guess returns the names that stand among the constants of the program in file. A script has none.
func Guess(file string, names []string) ([]string, error) {
	known := OfPrograms()
	names = slices.DeleteFunc(slices.Clone(names), func(name string) bool {
		// Go's strings have no terminator, so a single word would be found by chance.
		isWord := !strings.Contains(name, "_") && !matches(known, name)
		return isWord || len(name) < minGuessedName || isAmbient(name) || IsProxy(name)
	})
	if len(names) == 0 {
		return nil, nil
	}
	if info, err := os.Stat(file); os.IsNotExist(err) || err == nil && !info.Mode().IsRegular() {
		return nil, nil // the launch will say why it fails
	}
	f, err := paths.OpenRegular(file)
	if err != nil {
		return nil, err
	}
	defer func() { _ = f.Close() }()
	constants, err := constantsOf(f)
	if constants == nil {
		return nil, err
	}
	text, err := capitalsOf(constants)
	return slices.DeleteFunc(names, func(name string) bool { return !standsIn(text, name) }), err
}

// constantsOf returns a program's .rodata, or nil.
func constantsOf(file io.ReaderAt) (io.Reader, error) {
	program, err := elf.NewFile(file)
	if _, isUnread := errors.AsType[*fs.PathError](err); isUnread {
		return nil, err
	} else if err != nil || program.Section(".rodata") == nil {
		return nil, nil
	}
	return program.Section(".rodata").Open(), nil
}

// capitalsOf returns the runs of capitals, digits and underscores that could hold a name, with spaces around each.
// They are a small part of a program's constants, so a search for thousands of names is quick.
func capitalsOf(constants io.Reader) (string, error) {
	runs := bufio.NewScanner(constants)
	runs.Buffer(make([]byte, searchBuffer), searchBuffer)
	runs.Split(nextRun)
	var text strings.Builder
	for runs.Scan() {
		text.WriteByte(' ')
		text.Write(runs.Bytes())
	}
	return text.String() + " ", runs.Err()
}

// nextRun is a bufio.SplitFunc. A run that is long enough covers one of the bytes that it samples.
func nextRun(data []byte, atEnd bool) (advance int, run []byte, _ error) {
	for i := minGuessedName - 1; i < len(data); i += minGuessedName {
		if !isCapital(data[i]) {
			continue
		}
		start := i
		for start > 0 && isCapital(data[start-1]) {
			start--
		}
		for i < len(data) && isCapital(data[i]) {
			i++
		}
		if i == len(data) && !atEnd && i-start < searchBuffer {
			return start, nil, nil // it may go on
		} else if i-start >= minGuessedName {
			return i, data[start:i], nil
		}
	}
	return max(0, len(data)-minGuessedName), nil, nil
}

func isCapital(b byte) bool { return 'A' <= b && b <= 'Z' || '0' <= b && b <= '9' || b == '_' }

// standsIn reports whether text has name, and not only within a longer one, as APP_ID is in GITHUB_APP_ID.
func standsIn(text, name string) bool {
	for {
		before, after, found := strings.Cut(text, name)
		continues := strings.HasPrefix(after, "_") && !strings.HasPrefix(after, "_ ")
		if !found || !strings.HasSuffix(before, "_") && !continues {
			return found
		}
		text = after
	}
}
