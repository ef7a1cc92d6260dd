package cloud

import (
	"regexp"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

const awsPolicy = `version = 1
[[plugin]]
match = "hashicorp/aws"
env = ["AWS_*"]
`

const arns = `output "arns" { value = aws_ssm_parameter.p[*].arn }`

// progress matches the lines whose order and times differ from run to run.
var progress = regexp.MustCompile(`(?m)^(data\.)?aws_\S+: .*\n`)

func TestTheAWSProviderDoesTheSameUnderAPolicy(t *testing.T) {
	t.Parallel()
	if harness.InOwnNetwork(t) {
		return
	}
	b, tf := harness.NewAs(t, harness.Unprivileged(), 40), harness.NewTerraform(t)
	harness.StartAWS(t).Init(b, tf, "api.example.test", harness.AWSResources(2)+arns)
	b.UseAWSRole()
	printed := func(argv ...string) string { return progress.ReplaceAllString(b.Must(argv...).Stdout, "") }
	under := func(policy string, argv ...string) string {
		return printed(b.Shim([]string{"--policy", b.Write(b.Root+"/policy.toml", policy)}, argv...)...)
	}
	plan, withProfile := []string{tf, "plan", "-no-color", "-out=plan"}, awsPolicy+`read = ["~/.aws"]`

	bare := printed(plan...)
	require.Contains(t, bare, harness.AWSRoleAccount)
	keysAlone := awsPolicy + "denials = 'off'\nread = ['~/.aws/credentials']"
	require.Contains(t, under(keysAlone, plan...), harness.AWSKeysAccount,
		"a provider that can't read its profile goes on with the keys alone")
	require.Equal(t, bare, under(withProfile, plan...))

	applied := under(withProfile, tf, "apply", "-no-color", "plan")
	require.Contains(t, applied, "2 added")
	require.Contains(t, applied, "arn:aws:ssm:us-east-1:"+harness.AWSRoleAccount+":parameter/test/1")
}
