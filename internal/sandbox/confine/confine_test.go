package confine

import (
	"os"
	"path/filepath"
	"runtime"
	"testing"

	ll "github.com/landlock-lsm/go-landlock/landlock/syscall"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

// tree makes in/file, secret/file, out and a link to secret in the working directory, and returns that.
func tree(t *testing.T) string {
	top, err := filepath.EvalSymlinks(t.TempDir())
	require.NoError(t, err)
	t.Chdir(top)
	for _, dir := range []string{"in", "secret", "out"} {
		require.NoError(t, os.Mkdir(dir, 0o700))
		require.NoError(t, os.WriteFile(dir+"/file", nil, 0o600))
	}
	require.NoError(t, os.Symlink("secret", "link"))
	return top
}

func needLandlock(t *testing.T) {
	if _, err := Version(); err != nil {
		harness.Skip(t, "%s", err.Error())
	}
}

func TestARulesetAllowsTheBaseAndItsAccess(t *testing.T) {
	needLandlock(t)
	tree(t)
	access := Access{Read: []string{"in", "missing"}, Write: []string{"out"}, Programs: []string{"secret"}}
	ruleset, err := newRuleset(access, false)
	require.NoError(t, err)
	done := make(chan struct{})
	go func() {
		defer close(done)
		runtime.LockOSThread() // and never unlocked, so that the confined thread ends here
		assert.NoError(t, unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
		assert.NoError(t, ll.LandlockRestrictSelf(ruleset, 0))
		for path, want := range map[string][2]bool{
			"in/file": {true, false}, "out/file": {true, true}, "secret/file": {}, os.DevNull: {true, true},
		} {
			_, readErr := os.ReadFile(path)
			assert.Equal(t, want, [2]bool{readErr == nil, os.WriteFile(path, nil, 0) == nil}, path)
		}
	}()
	<-done
}

func TestARulesPathMayNotLeadThroughALink(t *testing.T) {
	needLandlock(t)
	tree(t)
	for _, access := range []Access{{Read: []string{"link"}}, {Write: []string{"link/file"}}} {
		_, err := newRuleset(access, false)
		assert.ErrorContains(t, err, "leads through a link, to secret")
	}
}

func TestCreateMakesParentsAndFollowsNoLink(t *testing.T) {
	top := tree(t)
	defer unix.Umask(unix.Umask(0o177))
	for range 2 {
		require.NoError(t, Create(top+"/a/b"))
	}
	for _, dir := range []string{"a", "a/b"} {
		info, err := os.Stat(dir)
		require.NoError(t, err)
		assert.Equal(t, os.ModeDir|0o700, info.Mode())
	}
	require.ErrorContains(t, Create(top+"/link/a/b"), "leads through a link")
	require.NoDirExists(t, "secret/a")
	require.ErrorContains(t, Create(top+"/in/file/a"), "can't be created: not a directory")
	require.ErrorContains(t, Create(top+"/in/file"), "can't be created: not a directory")
}

func TestLaterVersionsHaveFewerGaps(t *testing.T) {
	for version, gaps := range map[int]int{1: 3, 2: 3, 3: 2, 5: 2, 6: 1, 8: 1, 9: 0} {
		assert.Len(t, Gaps(version), gaps, version)
	}
}

func TestTheBaseHasNoSecretsAndOnlyDevicesToWrite(t *testing.T) {
	assert.True(t, InBase("/proc/self", false) && InBase(os.DevNull, true))
	assert.False(t, InBase("/proc/self", true))
	for _, path := range []string{"/etc/shadow", "/etc/ssl/private/key.pem", "/usr/src/app/.env", "/dev/tty"} {
		assert.False(t, InBase(path, false), path)
	}
}
