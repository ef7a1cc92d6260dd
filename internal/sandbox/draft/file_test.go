package draft

import (
	"fmt"
	"os"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/internal/sandbox/policy"
)

func content(t *testing.T, file string) string {
	t.Helper()
	text, err := os.ReadFile(file)
	require.NoError(t, err)
	return string(text)
}

func TestAuditsAtOnceAllReachTheFile(t *testing.T) {
	dir := t.TempDir()
	file, errs := dir+"/policy.toml", make([]error, 20)
	require.NoError(t, os.WriteFile(file, nil, 0o600))
	var audits sync.WaitGroup
	for i := range errs {
		audits.Add(1)
		go func() { defer audits.Done(); _, errs[i] = Write(file, used(fmt.Sprint("env V", i))) }()
	}
	audits.Wait()
	require.Equal(t, make([]error, 20), errs)
	policy, err := policy.Load(file)
	require.NoError(t, err)
	require.Len(t, policy.Rules[0].Env, 20)
	left, _ := os.ReadDir(dir)
	require.Len(t, left, 1)
	info, _ := left[0].Info()
	require.Equal(t, os.FileMode(0o600), info.Mode())
}

func TestAFileThatCantBeAddedToIsRefusedBeforeTheRun(t *testing.T) {
	dir := t.TempDir()
	for text, cause := range map[string]string{
		"version = ": "not valid TOML", "version = 1\nplugin = [{match = 'a'}]": "[[plugin]]",
	} {
		require.NoError(t, os.WriteFile(dir+"/policy.toml", []byte(text), 0o600))
		require.ErrorContains(t, Check(dir+"/policy.toml"), cause)
	}
	require.ErrorContains(t, Check(dir+"/absent/policy.toml"), "no such file")
	require.Error(t, Check(dir))
}

func TestTheCheckLeavesNoTrace(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, Check(dir+"/policy.toml"))
	left, _ := os.ReadDir(dir)
	require.Empty(t, left)

	require.NoError(t, os.WriteFile(dir+"/policy.toml", []byte("version = 1"), 0o600))
	require.NoError(t, Check(dir+"/policy.toml"))
	left, _ = os.ReadDir(dir)
	require.Len(t, left, 1)
	require.Equal(t, "version = 1", content(t, dir+"/policy.toml"))
}

func TestAnAuditWithNothingNewLeavesTheFileAlone(t *testing.T) {
	file := t.TempDir() + "/policy.toml"
	inodeAfter := func(uses ...string) uint64 {
		_, err := Write(file, used(uses...))
		require.NoError(t, err)
		var stat syscall.Stat_t
		require.NoError(t, syscall.Stat(file, &stat))
		return stat.Ino
	}
	first := inodeAfter("env A")
	require.Equal(t, first, inodeAfter("env A"))
	require.NotEqual(t, first, inodeAfter("env B"), "a changed policy is a new file, so that no crash leaves half of it")
}

func TestAFileThatWasSpoiledInMidRunStillGivesADraft(t *testing.T) {
	file := t.TempDir() + "/policy.toml"
	require.NoError(t, os.WriteFile(file, []byte("version = "), 0o600))
	draft, err := Write(file, used("env A"))
	require.ErrorContains(t, err, "not valid TOML")
	require.Equal(t, []string{"A"}, parsed(t, draft.Text).Rules[0].Env)
	require.Equal(t, "version = ", content(t, file))
}
