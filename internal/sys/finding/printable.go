package finding

import (
	"strings"
	"unicode"
)

// Printable makes one line of text that a plugin or a user supplied.
func Printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, text)
}
