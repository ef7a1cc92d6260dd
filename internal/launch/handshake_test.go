package launch

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestOnlyDefaultTrailingFieldsAreDropped(t *testing.T) {
	for in, want := range map[string]string{
		"1|5|unix|/s":              "1|5|unix|/s",
		"1|5|unix|/s|netrpc":       "1|5|unix|/s",
		" 1|5|unix|/s|netrpc|\r\n": "1|5|unix|/s",
		"1|5|unix|/s|grpc|":        "1|5|unix|/s|grpc",
		"1|5|unix|/s|netrpc|CERT":  "1|5|unix|/s|netrpc|CERT",
		"1|5|unix|/s|grpc||true":   "1|5|unix|/s|grpc||true",
		"01|005|tcp|[::1]:1|x|y|z": "01|005|tcp|[::1]:1|x|y|z",
	} {
		line, ok := ParseHandshake(in)
		require.True(t, ok, in)
		require.Equal(t, want, line.String())
	}
}

func TestLookalikesAreNoHandshake(t *testing.T) {
	for _, in := range []string{"", "a|b|c|d", "1|5|udp|x", "1|5|unix|", "1||unix|/s", "-1|5|unix|/s", "1|unix|word"} {
		_, ok := ParseHandshake(in)
		require.False(t, ok, in)
	}
}

// scan feeds stdout in chunks of the sizes that next gives.
func scan(t *testing.T, stdout []byte, next func() int) (all scanResult) {
	s := handshakeScanner{Core: "1", Exists: func(l Handshake) bool { return l.Address == "/real" }}
	for {
		var r scanResult
		n := min(next(), len(stdout))
		if n == 0 {
			r = s.End()
		} else {
			r, stdout = s.Scan(stdout[:n]), stdout[n:]
		}
		require.LessOrEqual(t, len(s.pending), 2*MaxLine)
		all.Noise = append(all.Noise, r.Noise...)
		if n == 0 || r.Line != nil {
			return scanResult{all.Noise, r.Line, slices.Concat(r.Rest, stdout)}
		}
	}
}

func TestAnyNoiseIsSeparatedFromTheHandshake(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 1))
	pieces := []string{
		"\n", "\r\n", "\x00\xff", "42", "a|b|c|d|e", "| table | row |\n", "see 1|5|unix|/quoted\n",
		"x1|2|tcp|", strings.Repeat("y", 3*MaxLine), "\x1b[0m",
	}
	for range 300 {
		var noise string
		for range rng.IntN(6) {
			noise += pieces[rng.IntN(len(pieces))]
		}
		r := scan(t, []byte(noise+"1|6|unix|/real|grpc|CERT\nafter"), func() int { return 1 + rng.IntN(1<<(4+rng.IntN(12))) })
		require.NotNil(t, r.Line)
		require.Equal(t, "1|6|unix|/real|grpc|CERT", r.Line.String())
		require.True(t, noise == string(r.Noise))
		require.Equal(t, "after", string(r.Rest))
	}
}

func TestScannerEdges(t *testing.T) {
	bytewise := func() int { return 1 }
	require.Equal(t, "12|34|unix|/real", scan(t, []byte("12|34|unix|/real\n"), bytewise).Line.String())
	require.Equal(t, "1|5|unix|/later", scan(t, []byte("1|5|unix|/later"), bytewise).Line.String())
	require.Equal(t, "2|unix|/tmp/plugin1", scan(t, []byte("2|unix|/tmp/plugin1\n"), bytewise).Line.String())
	require.Nil(t, scan(t, []byte("1|5|unix|/real|grpc|"+strings.Repeat("c", MaxLine)+"\n"), bytewise).Line)
}

func FuzzScanner(f *testing.F) {
	for _, seed := range []string{
		"1|5|unix|/real|grpc|\n", "x\n421|5|unix|/real\nrest", "1|tcp|:1\n", "|unix||tcp|", "1|1|tcp|a |netrpc",
	} {
		f.Add([]byte(seed), uint8(3))
	}
	f.Fuzz(func(t *testing.T, stdout []byte, size uint8) {
		r := scan(t, stdout, func() int { return int(size) + 1 })
		require.Equal(t, scan(t, stdout, func() int { return len(stdout) }), r, "chunking changed the result")
		require.True(t, bytes.HasPrefix(stdout, r.Noise) && bytes.HasSuffix(stdout, r.Rest))
		taken := string(stdout[len(r.Noise) : len(stdout)-len(r.Rest)])
		if r.Line == nil {
			require.Empty(t, taken, "bytes were lost")
		} else {
			require.True(t, strings.HasPrefix(strings.TrimSpace(taken), r.Line.String()), "a field changed")
		}
		require.Regexp(t, `^[^|\p{Cc}]*\n$`, FailureLine(errors.New(string(stdout))))
	})
}
