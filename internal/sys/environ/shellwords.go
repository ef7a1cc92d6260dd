package environ

import (
	"fmt"
	"strings"

	"github.com/kballard/go-shellquote"
)

// This file splits a command into words, and joins them again.

// SplitWords divides a command into words as a shell would, and expands nothing.
func SplitWords(command string) ([]string, error) {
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

// QuoteWords joins words so that SplitWords returns the same again.
func QuoteWords(words []string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		quoted[i] = word
		if word == "" || strings.ContainsAny(word, " \t\r\n'\"\\#") {
			quoted[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
	}
	return strings.Join(quoted, " ")
}
