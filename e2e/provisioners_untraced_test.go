package e2e

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

// setuid makes a copy of id(1) that runs as the stranger.
func setuid(b *harness.Box, mode os.FileMode) string {
	id := b.Write(fmt.Sprintf("id%o", mode), readFile(b.T, "/usr/bin/id"))
	require.NoError(b.T, os.Chown(id, harness.StrangerID, harness.UserID))
	require.NoError(b.T, os.Chmod(id, mode|os.ModeSetuid))
	return id
}

func TestProvisionersAreNotTraced(t *testing.T) {
	t.Parallel()
	harness.NeedRoot(t) // to make setuid programs
	harness.EachHost(t, func(t *testing.T, tf string) {
		b := harness.NewAs(t, harness.UserID, 150)
		config := provisioner("strace", fmt.Sprintf(`command = "%s -o /dev/null true"`, harness.Need(t, "strace"))) +
			provisioner("daemon", `command = "sleep 170 >/dev/null 2>&1 & echo $! >daemon"`)
		for _, mode := range []os.FileMode{0o755, 0o111} {
			id := setuid(b, mode)
			config += provisioner(fmt.Sprintf("shell%o", mode), fmt.Sprintf(`command = "%s -u"`, id)) +
				provisioner(fmt.Sprintf("direct%o", mode), fmt.Sprintf("interpreter = [%q]\ncommand = \"-u\"", id))
		}
		b.InitWith(tf, config, "local")
		b.Must("cp", tf, "renamed")

		for _, run := range [][]string{
			b.Shim(nil, tf), b.Shim(flags("--wrapper", harness.Shim(t)), tf), b.Shim(nil, b.Script("terraform", tf+` "$@"`)),
			b.Shim(flags("--tmpfs"), b.Script("script", `./renamed "$@"`)),
		} {
			r := b.Must(append(run, apply...)...)
			require.Equal(t, 4, strings.Count(r.Stdout, fmt.Sprintf("(local-exec): %d\n", harness.StrangerID)), r.Stdout)
			var daemon int
			_, err := fmt.Sscan(b.Read("daemon"), &daemon)
			require.NoError(t, err)
			harness.Eventually(t, "more than the daemon survives", func() bool {
				return slices.Equal(b.Survivors(), []int{daemon})
			})
			require.NoError(t, syscall.Kill(daemon, syscall.SIGKILL))
			require.NoError(t, os.Remove(b.Path("terraform.tfstate")))
		}
	})
}

// Terraform 0.11 runs its provisioners as plugins.
func TestTheOldestHostsProvisionersAreNotTraced(t *testing.T) {
	t.Parallel()
	b, tf := harness.New(t, 150), harness.Tool(t, "terraform=0.11.14")+"/bin/terraform"
	b.Init(tf, provisioner("strace", fmt.Sprintf(`command = "%s -o /dev/null true"`, harness.Need(t, "strace"))),
		harness.Tool(t, "terraform-provider-local=1.1.0")+"/bin")
	b.Must(b.Shim(flags("--offline", "terraform-provider-local"), append([]string{tf}, apply...)...)...)
}

func TestAFollowedScriptKeepsItsPrivilegesOrIsTold(t *testing.T) {
	t.Parallel()
	harness.NeedRoot(t)
	b := harness.NewAs(t, harness.UserID, 150)
	script := b.Script("terraform", setuid(b, 0o755)+" -u; exec "+b.Path("id755")+" -u")
	bare := b.Must(script)
	require.Equal(t, fmt.Sprintf("%d\n%[1]d\n", harness.StrangerID), bare.Stdout)
	require.Equal(t, bare, b.Must(b.Shim(nil, script)...))
	require.Equal(t, bare, b.Must(b.Shim(flags("--follow"), "sh", script)...))

	for _, strict := range []string{"--wrapper=env", "--offline=*"} { // to let it go could lose sight of a host
		require.Regexp(t, "id755 is setuid.* without its privileges", b.Must(b.Shim(flags(strict), script)...).Stderr)
	}
	require.Contains(t, b.Must(b.Shim(nil, b.Script("tofu", setuid(b, 0o111)+" -u"))...).Stderr, "without its privileges")
}

func TestAHostKeepsItsFileCapabilitiesOrIsRefused(t *testing.T) {
	t.Parallel()
	b := harness.NewAs(t, harness.UserID, 150)
	harness.New(t, 40).Must(harness.Need(t, "setcap"), "cap_ipc_lock=ep", b.Write("vault", readFile(t, "/bin/grep")))
	host := []string{"./vault", "CapEff", "/proc/self/status"}
	bare := b.Must(host...).Stdout
	require.Contains(t, bare, "4000\n")
	for _, argv := range [][]string{host, append([]string{"sh", "-c", `"$@"; exit`, "sh"}, host...)} {
		r := b.Must(b.Shim(flags("--host=vault", "--follow"), argv...)...)
		require.Equal(t, bare, r.Stdout)
		require.Regexp(t, "^shim: warning: ./vault has file capabilities, .* runs untraced", r.Stderr)

		r = b.Run(b.Shim(flags("--host=vault", "--offline=*"), argv...)...)
		require.NotZero(t, r.Status)
		require.Empty(t, r.Stdout)
		require.Contains(t, r.Stderr, "has file capabilities")
	}
}

func TestAnIsolatedScriptsDaemonHoldsUpNobody(t *testing.T) {
	t.Parallel()
	b := harness.New(t, 150)
	var daemon int
	_, err := fmt.Sscan(b.Must(b.Shim(flags("--tmpfs"), "sh", "-c", "sleep 170 >/dev/null 2>&1 & echo $!")...).Stdout,
		&daemon)
	require.NoError(t, err)
	require.NoError(t, syscall.Kill(daemon, syscall.SIGKILL))
	b.RequireNoSurvivors()
}

func TestAFollowedScriptsDaemonIsLetGo(t *testing.T) {
	t.Parallel()
	b := harness.New(t, 150)
	var daemon int
	_, err := fmt.Sscan(b.Must(b.Shim(flags("--follow"), "sh", "-c", "sleep 170 >/dev/null 2>&1 & echo $!")...).Stdout,
		&daemon)
	require.NoError(t, err)
	harness.Eventually(t, "it stays traced", func() bool {
		return harness.Watcher(daemon) == 0 && strings.HasPrefix(harness.Proc(daemon, "State"), "S")
	})
	require.NoError(t, syscall.Kill(daemon, syscall.SIGKILL))
}
