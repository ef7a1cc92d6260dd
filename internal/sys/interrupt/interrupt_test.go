package interrupt

import (
	"fmt"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestShimsInterruptAndTheUsersFirstCountAsOne(t *testing.T) {
	for sent, delivered := range map[string]string{
		"s": "s", "ss": "s", "us": "u", "su": "s", "suu": "su", "usu": "uu", "uu": "uu", "ssus": "s",
	} {
		var tally Tally
		var got string
		for _, from := range sent { // shim or the user
			if tally.Admit(from == 's') {
				got += string(from)
			}
		}
		require.Equal(t, delivered, got, sent)
	}
}

func TestAProcessIsMarkedOnceAndItsChildIsNot(t *testing.T) {
	shell := exec.CommandContext(t.Context(), "sh", "-c", "read _; sh -c 'echo $$; read _'; true")
	input, err := shell.StdinPipe()
	require.NoError(t, err)
	output, err := shell.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, shell.Start())
	defer func() { _, _ = input.Close(), shell.Wait() }()

	require.False(t, Mark(shell.Process.Pid))
	require.True(t, Mark(shell.Process.Pid))
	_, _ = fmt.Fprintln(input)
	var child int
	_, err = fmt.Fscan(output, &child)
	require.NoError(t, err)
	require.False(t, Mark(child))
}
