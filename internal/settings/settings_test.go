package settings

import (
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"
)

func from(t *testing.T, env ...string) *Settings {
	s := &Settings{}
	require.NoError(t, s.Fill(env, All))
	return s
}

func TestAnInnerRunOnlyAddsToIsolation(t *testing.T) {
	inner := from(t, "SHIM_OFFLINE=b", "SHIM_TMPFS=no", "SHIM_TRANSPORT=path")
	require.NoError(t, inner.Inherit(from(t, "SHIM_OFFLINE=a, b", "SHIM_TMPFS=1", "SHIM_TRANSPORT=direct", "SHIM_LOG=Info").Environ(All)))
	require.Equal(t, []string{"SHIM_TRANSPORT=path", "SHIM_OFFLINE=b,a", "SHIM_TMPFS=true", "SHIM_LOG=info"}, inner.Environ(All))
}

func TestPackerSharesItsTmpdirUnlessToldOtherwise(t *testing.T) {
	packer := []string{"PACKER_PLUGIN_MIN_PORT=10000"}
	require.True(t, from(t).Options(packer).SharedTmp)
	require.False(t, from(t).Options(nil).SharedTmp)
	require.False(t, from(t, "SHIM_SHARED_TMP=off").Options(packer).SharedTmp)
	require.False(t, from(t, "SHIM_TMPFS=on").Options(packer).SharedTmp)
}

// Settings reach the watcher and each wrapper as variables, so they must come
// out of those as they went in.
func FuzzEnviron(f *testing.F) {
	f.Add("it's #1", `a\b "c"`, " A*, ,[x-z]?\r\n")
	f.Add("", "$(x) ~", "")
	f.Fuzz(func(t *testing.T, first, second, list string) {
		words := []string{"/wrapper", first, second}
		s := &Settings{}
		if s.Fill([]string{"TF_PLUGIN_WRAPPER=" + Quote(words), "SHIM_OFFLINE=" + list}, All) != nil {
			return
		}
		if utf8.ValidString(first) && utf8.ValidString(second) {
			require.Equal(t, words, s.Wrapper)
		}
		again := from(t, s.Environ(All)...)
		require.Equal(t, s.Wrapper, again.Wrapper)
		require.Equal(t, s.Offline, again.Offline)
	})
}
