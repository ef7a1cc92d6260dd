package proc

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestShimsInterruptAndTheUsersFirstCountAsOne(t *testing.T) {
	for sent, delivered := range map[string]string{
		"s": "s", "ss": "s", "us": "u", "su": "s", "suu": "su", "usu": "uu", "uu": "uu", "ssus": "s",
	} {
		var tally InterruptTally
		var got string
		for _, from := range sent { // shim or the user
			if tally.Admit(from == 's') {
				got += string(from)
			}
		}
		require.Equal(t, delivered, got, sent)
	}
}
