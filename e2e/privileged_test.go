package e2e

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

// Each script goes on after its failure, as if all were well.
func TestWhatRootLosesIsLeftOutOfADraftAndStopsARun(t *testing.T) {
	t.Parallel()
	harness.NeedRoot(t)
	harness.Need(t, "setpriv")
	for call, script := range map[string]string{
		"setuid":      "setpriv --reuid 40001 true",
		"setgroups":   "setpriv --clear-groups true",
		"chroot":      "/usr/sbin/chroot / true",
		"unshare":     "unshare -u true",
		"setpriority": "nice -n 5 nice -n -1 true",
		"mknod":       `mknod "$TMPDIR/null" c 1 3; rm -f "$TMPDIR/null"`,
		"keyctl":      "try keyring",
	} {
		b := harness.New(t, 40)
		draft, line := b.Root+"/draft.toml", fmt.Sprintf("ignore = [%q]", call)
		scriptUnder(b, script, "--audit", draft)
		assert.Regexp(t, "# Left out: the system call "+call+", as only confine = false allows that", b.Read(draft))

		stopped := scriptUnder(b, script, "--policy", draft)
		assert.Equal(t, 1, stopped.Status, call)
		assert.Contains(t, stopped.Stderr, "if it can do without, add "+line)

		b.Write(draft, b.Read(draft)+line)
		assert.Empty(t, scriptUnder(b, script, "--policy", draft).Stderr, call)
	}
}

// This keeps the manual's table of what an attacker can do true.
func TestAnUnlistedFilesAttributesAreOpenAndItsContentIsNot(t *testing.T) {
	t.Parallel()
	b := harness.NewAs(t, harness.Unprivileged(), 40)
	harness.Need(t, "/usr/bin/python3")
	if err := unix.Setxattr(b.Write("unlisted", "secret"), "user.a", []byte("old"), 0); err != nil {
		harness.Skip(t, "/tmp has no extended attributes: %s", err.Error())
	}
	const script = `/usr/bin/python3 -Ic 'import os; print(os.getxattr("unlisted", "user.a").decode())
os.setxattr("unlisted", "user.a", b"new"); os.chmod("unlisted", 0o600)'; cat unlisted`
	r := scriptUnder(b, script, withPolicy(b, "match = '*'\ndenials = 'list'")...)
	require.Equal(t, "old\ncat: unlisted: Permission denied\n", r.Stdout)
}
