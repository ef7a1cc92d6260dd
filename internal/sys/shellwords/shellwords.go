// Package shellwords splits a command into words, and joins them again.
package shellwords

import (
	"fmt"
	"strings"

	"github.com/kballard/go-shellquote"
)

// Split divides a command into words as a shell would, and expands nothing.
func Split(command string) ([]string, error) {
	words, err := shellquote.Split(strings.TrimRight(withoutComment(command), "\r\n"))
	if err != nil {
		return nil, fmt.Errorf("%q has an unfinished quote or escape", command)
	}
	return words, nil
}

// withoutComment cuts a command at a # that starts a word, outside quotes.
func withoutComment(command string) string {
	for i, r := range command {
		if r != '#' || i > 0 && !strings.ContainsAny(command[i-1:i], " \t\n") {
			continue
		}
		if words, err := shellquote.Split(command[:i+1]); err == nil && words[len(words)-1] == "#" {
			return command[:i]
		}
	}
	return command
}

// Quote joins words so that Split returns the same again.
func Quote(words []string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		quoted[i] = word
		if word == "" || strings.ContainsAny(word, " \t\r\n'\"\\#") {
			quoted[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
	}
	return strings.Join(quoted, " ")
}
