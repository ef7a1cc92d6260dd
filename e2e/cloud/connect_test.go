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
	harness.StartDNS(t, harness.Zone{"aws.corp.test": harness.ServerIP})
	aws.Init(b, tf, "aws.corp.test", harness.AWSResources(2))
	under := func(name string, args ...string) harness.Result {
		policy := b.Write(b.Root+"/policy.toml", awsPolicy+fmt.Sprintf("connect = [\"%s:%s\"]\n", name, aws.Port))
		return b.Run(append(b.Shim([]string{"--policy", policy}, tf), append(args, "-no-color")...)...)
	}
	for _, step := range [][]string{
		{"2 to add", "plan"}, {"2 added", "apply", "-auto-approve"}, {"2 destroyed", "destroy", "-auto-approve"},
	} {
		r := under("*.corp.test", step[1:]...)
		require.Empty(t, r.Stderr)
		require.Contains(t, r.Stdout, step[0])
	}
	r := under("other.corp.test", "plan")
	require.NotZero(t, r.Status)
	require.Contains(t, r.Text(), "its policy denied connecting to aws.corp.test")
}

// The AWS SDK gives up on "no such host", but retries most other errors 25 times, up to 300 s apart.
func TestAnAWSEndpointThatDoesNotResolveFailsAsItDoesBare(t *testing.T) {
	t.Parallel()
	if harness.InOwnNetwork(t) {
		return
	}
	b, tf := harness.NewAs(t, harness.Unprivileged(), 40), harness.NewTerraform(t)
	harness.StartDNS(t, nil)
	b.Setenv("AWS_ACCESS_KEY_ID=made-up-id", "AWS_SECRET_ACCESS_KEY=made-up-key", "AWS_EC2_METADATA_DISABLED=true")
	b.Init(tf, harness.Require("aws")+`provider "aws" {
  region = "us-east-1"
  endpoints { sts = "http://absent.corp.test" }
}
data "aws_caller_identity" "current" {}
`, harness.AWSProvider(t))
	plan := []string{tf, "plan", "-no-color"}
	policy := b.Write(b.Root+"/policy.toml", awsPolicy+`connect = ["absent.corp.test:80"]`)
	for _, argv := range [][]string{
		plan, b.Shim([]string{"--policy", policy}, plan...), b.Shim([]string{"--audit", "draft.toml"}, plan...),
	} {
		r := b.Run(argv...)
		require.Equal(t, 1, r.Status)
		require.Contains(t, r.Text(), "lookup absent.corp.test on "+harness.ResolverIP+":53: no such host")
		require.NotContains(t, r.Text(), "denied")
	}
}
