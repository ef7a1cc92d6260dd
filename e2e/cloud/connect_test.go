package cloud

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

func TestTheAWSProviderReachesOnlyItsListedName(t *testing.T) {
	t.Parallel()
	if harness.InOwnNetwork(t) {
		return
	}
	b, tf, aws := harness.NewAs(t, harness.Unprivileged(), 40), harness.NewTerraform(t), harness.StartAWS(t)
	aws.Init(b, tf, "api.example.test", harness.AWSResources(2))
	under := func(name string, args ...string) harness.Result {
		policy := b.Write(b.Root+"/policy.toml", awsPolicy+fmt.Sprintf("denials = \"stop\"\nconnect = [\"%s:%s\"]\n", name, aws.Port))
		return b.Run(append(b.Shim([]string{"--policy", policy}, tf), append(args, "-no-color")...)...)
	}
	for _, step := range [][]string{{"2 to add", "plan"}, {"2 added", "apply", "-auto-approve"}, {"2 destroyed", "destroy", "-auto-approve"}} {
		r := under("*.example.test", step[1:]...)
		require.Empty(t, r.Stderr)
		require.Contains(t, r.Stdout, step[0])
	}
	r := under("other.example.test", "plan")
	require.NotZero(t, r.Status)
	require.Contains(t, r.Text(), "hashicorp/aws was stopped, as its policy denied connecting to api.example.test:"+aws.Port)
}
