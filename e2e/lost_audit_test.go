package e2e

import (
	"fmt"
	"os"
	"regexp"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

func killWatcher(t *testing.T, watcher int) {
	require.NotZero(t, watcher)
	require.NoError(t, syscall.Kill(watcher, syscall.SIGKILL))
	harness.Eventually(t, "the watcher lives", func() bool { return !harness.Alive(watcher) })
}

func TestAnAuditedApplyKeepsItsStateIfTheWatcherIsKilled(t *testing.T) {
	t.Parallel()
	harness.EachHost(t, func(t *testing.T, tf string) {
		for _, script := range []string{`exec "$@"`, `"$@"; exit 0`} {
			b := harness.New(t, 40)
			b.InitWith(tf, `resource "local_file" "first" {
  filename = "first.txt"
  content  = "hello"
  provisioner "local-exec" { command = "touch waiting; until [ -e go-on ]; do sleep 0.02; done" }
}
resource "local_file" "second" {
  filename = "second.txt"
  content  = local_file.first.id
}`, "local")
			audit := flags("--audit", b.Root+"/policy.toml")
			apply := b.Start(b.Shim(audit, "sh", "-c", script, "sh", tf, "apply", "-auto-approve")...)
			harness.Eventually(t, "nothing is applied", func() bool { _, err := os.Stat(b.Path("waiting")); return err == nil })
			harness.KillAuditsWatcher(t, apply.Process.Pid)
			b.Write("go-on", "")
			require.Equal(t, 125, apply.Status(), &apply.Errors)
			require.Contains(t, apply.Errors.String(), "the audit has failed, as shim's watcher was killed")
			require.NoFileExists(t, audit[1])
			b.Must(tf, "plan", "-detailed-exitcode") // the state has both files, and is not locked
			b.RequireNoSurvivors()
		}
	})
}

func TestAnAuditWhoseWatcherIsKilledFails(t *testing.T) {
	t.Parallel()
	harness.EachUser(t, func(t *testing.T, uid int) {
		b := harness.NewAs(t, uid, 40)
		audit := flags("--audit", b.Root+"/policy.toml")
		host, _, _ := holdHost(b, audit, harness.Fake(t))
		harness.KillAuditsWatcher(t, host.Process.Pid)
		release(host)
		require.Equal(t, 125, host.Status())

		// A run, such as a link's, takes the place of the audited command, and has a watcher of its own.
		inner := fakeHost(b, nil, "-hold", harness.Fake(t))
		host = b.Start(b.Shim(audit, append([]string{"sh", "-c", `echo; read -r line; exec "$@"`, "sh"}, inner...)...)...)
		host.Line()
		auditor := harness.Watcher(host.Process.Pid)
		release(host)
		for host.Line() != "ok" {
			continue
		}
		killWatcher(t, auditor)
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

// The watcher waits for the directory's lock while it holds the command at its exit.
func TestAnAuditFailsIfTheWatcherIsKilledAsItWrites(t *testing.T) {
	t.Parallel()
	b := harness.New(t, 40)
	dir, err := os.Open(b.Mkdir("drafts"))
	require.NoError(t, err)
	defer func() { _ = dir.Close() }()
	require.NoError(t, syscall.Flock(int(dir.Fd()), syscall.LOCK_EX))
	command := b.Start(b.Shim(flags("--audit", "drafts/policy.toml"), "echo")...)
	command.Line()
	watcher := harness.Watcher(command.Process.Pid)
	waits := regexp.MustCompile(fmt.Sprintf(`-> FLOCK +ADVISORY +WRITE +%d `, watcher))
	harness.Eventually(t, "it does not wait", func() bool { return waits.MatchString(readFile(t, "/proc/locks")) })
	killWatcher(t, watcher)
	require.Equal(t, 125, command.Status())
}

func TestAnAuditOfAScriptFailsIfItsDraftCantBeWrittenAtTheEnd(t *testing.T) {
	t.Parallel()
	b := harness.New(t, 40)
	inner := fakeHost(b, nil, harness.Fake(t))
	for _, script := range []string{`rm -r drafts`, `rm -r drafts; "$@"`, `rm -r drafts; exec "$@"`} {
		audit := flags("--audit", b.Mkdir("drafts")+"/policy.toml")
		r := b.Run(b.Shim(audit, append([]string{"sh", "-c", script, "sh"}, inner...)...)...)
		assert.Contains(t, r.Stderr, "the audit was not written to", script)
		assert.Equal(t, 125, r.Status, script)
	}
}

func TestAnAuditFailsIfASupervisorIsKilled(t *testing.T) {
	t.Parallel()
	b := harness.New(t, 40)
	const script = `"$@"; exit 0`
	host := fakeHost(b, nil, "-hold", harness.Fake(t))
	command := b.Start(b.Shim(flags("--audit", "policy.toml"), append([]string{"sh", "-c", script, "sh"}, host...)...)...)
	command.Line()
	plugin := command.Plugin()
	require.Equal(t, "ok", command.Line())
	killWatcher(t, harness.Watcher(plugin.Pid))
	release(command)
	require.Equal(t, 125, command.Status())
	require.Contains(t, command.Errors.String(), "the audit lacks what a plugin used")
}
