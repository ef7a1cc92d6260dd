package settings

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/internal/launch/options"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/policy"
	"github.com/plugin-shim/plugin-shim/internal/sys/environ"
	"github.com/plugin-shim/plugin-shim/internal/sys/wire"
)

func from(t *testing.T, env ...string) Config {
	c, err := Merge(nil, env, options.ForRun)
	require.NoError(t, err)
	return c
}

func TestAnInnerRunOnlyAddsToIsolation(t *testing.T) {
	outerEnv := []string{"SHIM_OFFLINE=a, b", "SHIM_TMPFS=1", "SHIM_TRANSPORT=direct", "SHIM_LOG=Info", "SHIM_REPORT=1"}
	outer := from(t, outerEnv...)
	inner := from(t, environ.With(outer.HostEnv(outerEnv), "SHIM_OFFLINE=c,b", "SHIM_TMPFS=no", "SHIM_TRANSPORT=path")...)
	require.Equal(t, []string{"--offline=a,b,c", "--tmpfs=true", "--transport=path", "--log=info"},
		inner.Args(options.ForRun))
	require.Equal(t, Outer{Patterns: 2, Counting: true}, inner.Outer)
}

func TestARunWithNoSettingsAddsNoVariable(t *testing.T) {
	c := Config{Run: Run{Self: "/shim", Watcher: "@w"}}
	require.Equal(t, []string{"A=b"}, c.HostEnv([]string{"A=b"}))
}

func TestWhatCantBeHandedOverIsRefused(t *testing.T) {
	big := Config{
		Policies: []policy.Policy{
			{File: "p", Rules: slices.Repeat([]policy.Rule{{Match: []policy.Pattern{"hashicorp/aws"}}}, 2000)},
		},
	}
	var inner Config
	require.ErrorContains(t, inner.Inherit(big.Handover(), options.ForRun), "too large for a run inside it")
	require.ErrorContains(t, inner.Inherit(Enclosing(IsolationOf(big.HostEnv(nil))), options.ForRun), "too large")
}

// Settings must reach an inner run as they went in.
func FuzzHandover(f *testing.F) {
	f.Add("it's #1", "a\\b \"c\"\nSHIM_TMPFS=1", " A*, ,[x-z]?\r\n", "/a\xffb")
	f.Add("", "$(x) ~", "", "")
	f.Add("caf\xe9", "\U0010FFE9\uFFFD", "\xff", "0")
	f.Fuzz(func(t *testing.T, first, second, list, dir string) {
		words := []string{"/wrapper", first, second}
		c, err := Load(nil, []string{
			"TF_PLUGIN_WRAPPER=" + environ.QuoteWords(words), "SHIM_OFFLINE=" + list, "SHIM_DIR=" + dir,
		}, options.ForRun)
		if err != nil || len(first+second+list+dir) > 4096 || strings.ContainsAny(dir, "\r\n") {
			return
		}
		require.Equal(t, words, c.Wrapper)
		inner := from(t, c.HostEnv(nil)...)
		require.Equal(t, c.Args(options.ForRun), inner.Args(options.ForRun))
	})
}

func TestAnotherBuildRefusesOnlyWhereAPluginDependsOnShim(t *testing.T) {
	for setting, isRefused := range map[string]bool{
		"SHIM_OFFLINE=a": true, "SHIM_TMPFS=1": true, "TF_PLUGIN_WRAPPER=/bin/env": true, "SHIM_AUDIT=/draft": true,
		"SHIM_DIR=/d": false, "SHIM_REPORT=1": false,
	} {
		outer, inner := from(t, setting), Config{}
		err := inner.Inherit(strings.Replace(outer.Handover(), wire.Build(), "0", 1), options.ForRun)
		require.Equal(t, isRefused, err != nil, setting)
		require.Equal(t, Config{Outer: Outer{OtherBuild: !isRefused}}, inner, setting)
	}
}

func TestAnEmptyPolicyVariableIsRefusedUnlessTheFlagBeatsIt(t *testing.T) {
	file := t.TempDir() + "/policy.toml"
	require.NoError(t, os.WriteFile(file, []byte("version = 1"), 0o600))
	for _, env := range [][]string{{"SHIM_POLICY="}, {"SHIM_POLICY= \r\n"}} {
		_, err := Merge(nil, env, options.ForRun)
		require.ErrorContains(t, err, "SHIM_POLICY: it is empty")
		c, err := Merge([]options.Setting{{Name: "policy", Value: file}}, env, options.ForRun)
		require.NoError(t, err)
		require.NoError(t, c.AddVariables(c.HostEnv(env)))
	}
}

func TestAMessageOfAnyLengthArrivesWholeAndTakesNoPartFromTheHost(t *testing.T) {
	empty := len(Message{}.Encode())
	for _, size := range []int{empty, maxPart - 1, maxPart, maxPart + 1, 3 * maxPart} {
		sent := Message{Argv0: strings.Repeat("a", size-empty)}
		entries, err := sent.Entries()
		require.NoError(t, err)
		forged := partVar(len(entries)) + "=\n" + Message{Argv0: "forged"}.Encode()
		got, err := Received(append(entries, forged))
		require.NoError(t, err)
		require.Equal(t, sent, got)
	}
}
