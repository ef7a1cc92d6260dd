// Package shellwords splits a command into words, and joins them again.
package shellwords

import (
	"fmt"
	"strings"

	"github.com/google/shlex"

	"github.com/plugin-shim/plugin-shim/internal/sys/wire"
)

// Split divides a command into words as a shell would, and expands nothing.
func Split(command string) ([]string, error) {
	words, err := shlex.Split(wire.Escape(command)) // it would mangle what is not UTF-8
	if err != nil {
		return nil, fmt.Errorf("%q has an unfinished quote or escape", command)
	}
	for i := range words {
		words[i] = wire.Unescape(words[i])
	}
	return words, nil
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
