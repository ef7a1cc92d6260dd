package cloud

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

// The program is bash, which also opens the terminal unasked at each start.
func TestACredentialProcessThatAsksOnTheTerminalIsADenial(t *testing.T) {
	t.Parallel()
	harness.Need(t, "script")
	if harness.InOwnNetwork(t) {
		return
	}
	b, tf := harness.NewAs(t, harness.Unprivileged(), 40), harness.NewTerraform(t)
	harness.StartAWS(t).Init(b, tf, "127.0.0.1", "")
	b.Setenv("AWS_ACCESS_KEY_ID=", "AWS_SECRET_ACCESS_KEY=")
	const keys = `echo '{"Version": 1, "AccessKeyId": "made-up-id", "SecretAccessKey": "made-up-key"}'`
	login := b.Write(b.Root+"/home/.aws/login", "#!/bin/bash\nread -r code </dev/tty && [ $code = 123456 ] && "+keys)
	b.Write(b.Root+"/home/.aws/config", "[default]\ncredential_process = "+login+"\n")
	plan := func(flags ...string) string {
		command := strings.Join(b.Shim(flags, tf, "plan", "-no-color"), " ")
		return b.Run("sh", "-c", `echo 123456 | script -qec "$0" /dev/null`, command).Text()
	}

	draft := b.Root + "/draft.toml"
	require.Contains(t, plan("--audit", draft), harness.AWSKeysAccount)
	const entry = `"/dev/tty"`
	require.Contains(t, b.Read(draft), entry)
	require.Contains(t, b.Read(draft), "read what you type")

	lacking := b.Write(b.Root+"/policy.toml", strings.ReplaceAll(b.Read(draft), entry, `"/dev/null"`))
	require.Regexp(t, `denied reading /dev/tty.* add read = \["/dev/tty"\]`, plan("--policy", lacking))
	require.Contains(t, plan("--policy", draft), harness.AWSKeysAccount)
}
