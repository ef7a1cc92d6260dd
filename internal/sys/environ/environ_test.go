package environ

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestGetTakesTheLastValueOfTheWholeKey(t *testing.T) {
	env := []string{"A=1", "A=2=3", "AB=4", "A", ""}
	require.Equal(t, "2=3", Get(env, "A"))
	require.Empty(t, Get(env, "a"))
	require.Empty(t, Get(env, "B"))
}

func TestEditsCoverEveryEntryAndLeaveTheOriginal(t *testing.T) {
	env := []string{"A=1", "AB=2", "A=3", "C"}
	require.Equal(t, []string{"AB=2", "C", "A=", "D=4"}, With(env, "A=", "D=4"))
	require.Equal(t, []string{"AB=2"}, Without(env, "A", "C"))
	require.Equal(t, []string{"A=1", "A=3"}, Keep(env, func(key string) bool { return key == "A" }))
	require.Equal(t, []string{"A=1", "AB=2", "A=3", "C"}, env)
}

func TestAsPath(t *testing.T) {
	for file, want := range map[string]string{"a": "./a", "-a/b": "./-a/b", "a/b": "a/b", "/a": "/a"} {
		require.Equal(t, want, AsPath(file))
	}
}
