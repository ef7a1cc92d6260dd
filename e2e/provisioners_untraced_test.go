package e2e

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/internal/harness"
)

func TestProvisionersAreNotTraced(t *testing.T) {
	t.Parallel()
	harness.NeedRoot(t) // to make setuid programs
	b := harness.NewAs(t, harness.UserID, 150)
	config := provisioner("strace", fmt.Sprintf(`command = "%s -o /dev/null true"`, harness.Need(t, "strace"))) +
		provisioner("daemon", `command = "sleep 170 >/dev/null 2>&1 & echo $! >daemon"`)
	for _, mode := range []os.FileMode{0o755, 0o111} {
		id := b.Write(fmt.Sprintf("id%o", mode), readFile(t, "/usr/bin/id"))
		require.NoError(t, os.Chown(id, harness.StrangerID, harness.UserID))
		require.NoError(t, os.Chmod(id, mode|os.ModeSetuid))
		config += provisioner(fmt.Sprintf("shell%o", mode), fmt.Sprintf(`command = "%s -u"`, id)) +
			provisioner(fmt.Sprintf("direct%o", mode), fmt.Sprintf("interpreter = [%q]\ncommand = \"-u\"", id))

		r := b.Must(b.Shim(flags("--wrapper", harness.Shim(t)), "bash", "-c", id+" -u; true")...)
		require.Regexp(t, "shim: warning: .*id.* setuid.* without its privileges", r.Stderr, "a followed script is told")
	}
	tf := terraform(b, config)

	for _, run := range [][]string{b.Shim(nil, tf), b.Shim(flags("--wrapper", harness.Shim(t), "--tmpfs"), b.Script("script", tf+` "$@"`))} {
		r := b.Must(append(run, apply...)...)
		require.Equal(t, 4, strings.Count(r.Stdout, fmt.Sprintf("(local-exec): %d\n", harness.StrangerID)), r.Stdout)
		var daemon int
		_, err := fmt.Sscan(b.Read("daemon"), &daemon)
		require.NoError(t, err)
		harness.Eventually(t, "more than the daemon survives", func() bool { return slices.Equal(b.Survivors(), []int{daemon}) })
		require.NoError(t, syscall.Kill(daemon, syscall.SIGKILL))
		require.NoError(t, os.Remove(b.Path("terraform.tfstate")))
	}
}

func TestAnIsolatedScriptsDaemonHoldsUpNobody(t *testing.T) {
	t.Parallel()
	b := harness.New(t, 150)
	var daemon int
	_, err := fmt.Sscan(b.Must(b.Shim(flags("--tmpfs"), "sh", "-c", "sleep 170 >/dev/null 2>&1 & echo $!")...).Stdout, &daemon)
	require.NoError(t, err)
	require.NoError(t, syscall.Kill(daemon, syscall.SIGKILL))
	b.RequireNoSurvivors()
}

func TestAFollowedScriptsDaemonIsLetGo(t *testing.T) {
	t.Parallel()
	b := harness.New(t, 150)
	var daemon int
	_, err := fmt.Sscan(b.Must(b.Shim(flags("--wrapper", "env"), "sh", "-c", "sleep 170 >/dev/null 2>&1 & echo $!")...).Stdout, &daemon)
	require.NoError(t, err)
	harness.Eventually(t, "it stays traced", func() bool {
		return harness.Watcher(daemon) == 0 && strings.HasPrefix(harness.Proc(daemon, "State"), "S")
	})
	require.NoError(t, syscall.Kill(daemon, syscall.SIGKILL))
}
