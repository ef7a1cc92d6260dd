package finding

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestPrintableShowsWhatATerminalWouldObey(t *testing.T) {
	for text, want := range map[string]string{
		"plain, é and 日本 and שלום": "plain, é and 日本 and שלום",
		"a\tb\r\nc":                "a b  c",
		"\x1b[2J\a\x7f\u009b":      `\u001b[2J\u0007\u007f\u009b`,
		"a\u202eb\u2066c\u200f":    `a\u202eb\u2066c\u200f`,
		"a\u2028b":                 `a\u2028b`,
		"a\x9bb":                   "a\ufffdb",
	} {
		require.Equal(t, want, Printable(text))
		require.Equal(t, want, Printable(want), "a second pass changes nothing")
	}
}
