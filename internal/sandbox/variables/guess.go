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
	found := namesIn(text, names)
	return slices.DeleteFunc(names, func(name string) bool { return !found[name] }), err
}

// constantsOf returns a program's .rodata, or nil.
func constantsOf(file io.ReaderAt) (io.Reader, error) {
	program, err := elf.NewFile(file)
	if isUnread := errors.As(err, new(*fs.PathError)); isUnread {
		return nil, err
	} else if err != nil || program.Section(".rodata") == nil {
		return nil, nil
	}
	return program.Section(".rodata").Open(), nil
}

// capitalsOf returns the runs of capitals, digits and underscores that could hold a name, with spaces around each.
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

// namesIn finds names in the text from capitalsOf, in one pass, since Kubernetes may set thousands.
// It skips one that is only a part of a longer name, as APP_ID is of GITHUB_APP_ID.
func namesIn(text string, names []string) map[string]bool {
	byStart, found := map[string][]string{}, map[string]bool{}
	for _, name := range names {
		byStart[name[:minGuessedName]] = append(byStart[name[:minGuessedName]], name)
	}
	for i := 1; i+minGuessedName < len(text); i++ {
		for _, name := range byStart[text[i:i+minGuessedName]] {
			after, starts := strings.CutPrefix(text[i:], name)
			if starts && text[i-1] != '_' && (!strings.HasPrefix(after, "_") || strings.HasPrefix(after, "_ ")) {
				found[name] = true
			}
		}
	}
	return found
}
