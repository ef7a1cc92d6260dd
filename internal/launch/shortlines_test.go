package launch

import (
	"bufio"
	"bytes"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestOnlyLinesThatWouldStopTheHostAreBroken(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	lengths := []int{0, 1, 100, MaxLine - 2, MaxLine - 1, MaxLine, MaxLine + 1, 2*MaxLine - 2, 300_000}
	for range 100 {
		var input, want string
		for range 3 {
			line := strings.Repeat("x", lengths[random.IntN(len(lengths))])
			input += line + "\n"
			for ; len(line) >= MaxLine; line = line[MaxLine-1:] {
				want += line[:MaxLine-1] + "\n"
			}
			want += line + "\n"
		}
		var output bytes.Buffer
		lines := &shortLines{To: &output}
		for rest := []byte(input); len(rest) > 0; {
			size := min(len(rest), 1+lengths[random.IntN(len(lengths))])
			n, err := lines.Write(rest[:size])
			require.NoError(t, err)
			require.Equal(t, size, n)
			rest = rest[size:]
		}
		require.True(t, want == output.String())

		host := bufio.NewScanner(&output) // as go-plugin reads
		for host.Scan() {
		}
		require.NoError(t, host.Err())
	}
}
