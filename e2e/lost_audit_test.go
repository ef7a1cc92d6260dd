package e2e

import (
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

func TestAnAuditWhoseWatcherIsKilledFails(t *testing.T) {
	t.Parallel()
	harness.EachUser(t, func(t *testing.T, uid int) {
		b := harness.NewAs(t, uid, 40)
		audit := flags("--audit", b.Root+"/policy.toml")
		killWatcher := func(watcher int) {
			require.NotZero(t, watcher)
			require.NoError(t, syscall.Kill(watcher, syscall.SIGKILL))
			harness.Eventually(t, "the watcher lives", func() bool { return !harness.Alive(watcher) })
		}
		host, _, _ := holdHost(b, audit, harness.Fake(t))
		killWatcher(harness.Watcher(host.Process.Pid))
		release(host)
		require.Equal(t, 128+int(syscall.SIGKILL), host.Status())

		// A run, such as a link's, takes the place of the audited command, and has a watcher of its own.
		inner := fakeHost(b, nil, "-hold", harness.Fake(t))
		host = b.Start(b.Shim(audit, append([]string{"sh", "-c", `echo; read -r line; exec "$@"`, "sh"}, inner...)...)...)
		host.Line()
		auditor := harness.Watcher(host.Process.Pid)
		release(host)
		for host.Line() != "ok" {
			continue
		}
		killWatcher(auditor)
		release(host)
		require.Equal(t, 125, host.Status(), &host.Errors)
		require.Contains(t, host.Errors.String(), "the audit was not written, as its watcher is gone")
		require.NoFileExists(t, audit[1])

		require.Zero(t, b.Run(b.Shim(audit, fakeHost(b, nil, harness.Fake(t))...)...).Status, "while the watcher lives")
		require.FileExists(t, audit[1])
	})
}

// Terraform is not stopped at its system calls while a provider runs, so this needs the guard to come back in time.
func TestATerraformRunFailsIfItsDraftCantBeWrittenAtTheEnd(t *testing.T) {
	t.Parallel()
	b, tf := harness.New(t, 40), harness.NewTerraform(t)
	b.InitWith(tf, `resource "local_file" "f" {
  filename = "hello.txt"
  content  = "hello"
}
resource "terraform_data" "d" {
  depends_on = [local_file.f]
  provisioner "local-exec" { command = "rm -r ../drafts" }
}`, "local")
	draft := b.Mkdir(b.Path("../drafts")) + "/policy.toml"
	r := b.Run(b.Shim(flags("--audit", draft), tf, "apply", "-auto-approve")...)
	require.Contains(t, r.Stdout, "2 added")
	require.Contains(t, r.Stderr, "the audit was not written")
	require.Equal(t, 125, r.Status)
}
