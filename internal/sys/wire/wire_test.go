package wire

import (
	"math/rand/v2"
	"slices"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/internal/sys/finding"
)

type message struct {
	Text   string
	List   []string
	Bytes  []byte
	Number int
	Inner  *message
}

func randomText(rng *rand.Rand) (text string) {
	pieces := []string{"a", "é", "\n", "\x00", `"`, "\\", "\xe9", "\xff", "\xf4\x8f", "\xed\xa0\x80",
		"\uFFFD", "\U0010FEFF", "\U0010FF00", "\U0010FFE9"}
	for range rng.IntN(8) {
		text += pieces[rng.IntN(len(pieces))]
	}
	return text
}

func randomMessage(seed uint64) message {
	rng := rand.New(rand.NewPCG(seed, 1))
	return message{
		Text: randomText(rng), List: []string{randomText(rng), randomText(rng)},
		Bytes: []byte("\xff" + randomText(rng)), Number: rng.Int(),
		Inner: &message{Text: randomText(rng), List: slices.Repeat([]string{randomText(rng)}, rng.IntN(3))},
	}
}

func TestAnyMessageArrivesAsItWasSent(t *testing.T) {
	for seed := range uint64(2000) {
		sent := randomMessage(seed)
		line := Encode(sent)
		require.Equal(t, randomMessage(seed), sent, "Encode changed its caller's value")
		require.True(t, utf8.Valid(line))
		require.NotContains(t, string(line), "\n")
		received, err := Decode[message](line)
		require.NoError(t, err)
		require.Equal(t, sent, received)
	}
}

// Go hosts of any build read and write this.
func TestUTF8IsPlainJSON(t *testing.T) {
	require.Equal(t, `{"Path":"/café"}`, string(Marshal(struct{ Path string }{"/café"})))
}

func TestDecodeRefusesAMessageThatIsCutShort(t *testing.T) {
	line := Encode(randomMessage(1))
	_, err := Decode[message](line[:len(line)-1])
	require.Error(t, err)
}

func TestAMessageOfAnotherBuildIsNotRead(t *testing.T) {
	for _, line := range []string{`{"Number":1}`, `0000000000000000 {"Number":1}`, ""} {
		_, err := Decode[message]([]byte(line))
		require.ErrorIs(t, err, ErrOtherBuild, line)
	}
}

func TestAFindingWithAKindArrives(t *testing.T) {
	got, err := Decode[finding.Finding](Encode(finding.Finding{Cause: "why", Remedy: "how", Kind: finding.ErrDenied}))
	require.NoError(t, err)
	require.Equal(t, finding.Finding{Cause: "why", Remedy: "how"}, got)
}
