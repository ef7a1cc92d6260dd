package environ

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestWordsAreSplitAsAShellWould(t *testing.T) {
	for command, want := range map[string][]string{
		`a 'b c' "d e" f\ g ''`: {"a", "b c", "d e", "f g", ""},
		`a '\n' "\t" $X ~ *`:    {"a", `\n`, `\t`, "$X", "~", "*"},
		"a caf\xe9\r\n":         {"a", "caf\xe9"},
		`a b#c ' #' \ # # it's`: {"a", "b#c", " #", " #"},
	} {
		words, err := SplitWords(command)
		require.NoError(t, err)
		require.Equal(t, want, words, command)
		again, err := SplitWords(QuoteWords(words))
		require.NoError(t, err)
		require.Equal(t, want, again, command)
	}
}
