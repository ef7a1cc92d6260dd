package cloud

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

func TestAnUnreadableProfileSwitchesNoAccountInSilence(t *testing.T) {
	t.Parallel()
	if harness.InOwnNetwork(t) {
		return
	}
	b, tf := harness.NewAs(t, harness.Unprivileged(), 40), harness.NewTerraform(t)
	harness.StartAWS(t).Init(b, tf, "api.example.test", "")
	link, profile := b.UseAWSRole(), b.Mkdir(b.Root+"/home/dotfiles")+"/aws"
	b.Must("mv", link, profile)
	b.Must("ln", "-s", profile, link)
	plan := func(denials, read string) harness.Result {
		policy := fmt.Sprintf("version = 1\ndenials = %q\n[[plugin]]\nmatch = \"hashicorp/aws\"\nenv = [\"AWS_*\"]\n"+
			"read = [%s]\n", denials, read)
		return b.Run(b.Shim([]string{"--policy", b.Write(b.Root+"/policy.toml", policy)}, tf, "plan", "-no-color")...)
	}
	requireStopped := func(r harness.Result) {
		require.Equal(t, 1, r.Status)
		require.Contains(t, r.Text(), "hashicorp/aws was stopped, as its policy denied reading "+profile)
		require.NotContains(t, r.Stdout, harness.AWSKeysAccount)
	}

	listed := plan("list", `"~/.aws"`)
	require.Zero(t, listed.Status, listed.Stderr)
	require.Contains(t, listed.Stdout, harness.AWSKeysAccount)
	require.Contains(t, listed.Stderr, "through a link, as "+link+`; to allow it, add read = ["~/dotfiles/aws"]`)
	requireStopped(plan("stop", `"~/.aws"`))

	allowed := plan("stop", `"~/.aws", "~/dotfiles/aws"`)
	require.Contains(t, allowed.Stdout, harness.AWSRoleAccount)
	require.Empty(t, allowed.Stderr)

	b.Must("rm", link)
	b.Setenv("AWS_CONFIG_FILE=" + profile)
	requireStopped(plan("stop", `"~/.aws"`))
}
