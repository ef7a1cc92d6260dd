package finding

import (
	"fmt"
	"strings"
	"unicode"
)

// Printable makes one line of text that a plugin or a user supplied. Tabs and line breaks become
// spaces. A character that could control a terminal, or reverse the text after it, is written as \u001b is.
func Printable(text string) string {
	var line strings.Builder
	for _, r := range text {
		switch {
		case r == '\t', r == '\n', r == '\r':
			line.WriteByte(' ')
		case unicode.In(r, unicode.Cc, unicode.Bidi_Control, unicode.Zl, unicode.Zp):
			fmt.Fprintf(&line, `\u%04x`, r)
		default:
			line.WriteRune(r)
		}
	}
	return line.String()
}
