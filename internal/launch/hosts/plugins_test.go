package hosts

import (
	"testing"

	"github.com/stretchr/testify/require"
)

// A private directory is named after Identity, so these results must not change.
func TestIdentity(t *testing.T) {
	for _, c := range []struct{ path, want string }{
		{
			".terraform/providers/registry.terraform.io/HashiCorp/aws/5.0.0/linux_amd64/terraform-provider-aws_v5.0.0_x5",
			"hashicorp/aws",
		},
		{"/c/registry.opentofu.org/hashicorp/aws/6.1.0/linux_arm64/terraform-provider-aws", "hashicorp/aws"},
		{"example.com:8443/acme/db/1.0.0/linux_amd64/terraform-provider-db", "example.com:8443/acme/db"},
		{"/home/me/go/bin/x/y/terraform-provider-aws_v5.0.0_x5", "terraform-provider-aws"},
		{
			"registry.terraform.io/hashicorp/aws/5.0.0/linux_amd64/../../../../../terraform-provider-aws",
			"terraform-provider-aws",
		},
		{"github.com/hashicorp/amazon/packer-plugin-amazon_v1.2.3_x5.0_linux_amd64", "packer-plugin-amazon"},
		{"my_very_own", "my_very_own"},
	} {
		require.Equal(t, c.want, Identify(c.path).Identity())
	}
}

func TestOtherCookie(t *testing.T) {
	require.Equal(t, "COOKIE", OtherCookie([]string{"SECRET=1", "COOKIE=2", MinPort + "=1", MaxPort + "=2"}))
	require.Empty(t, OtherCookie([]string{"SECRET=1", MinPort + "=1"}))
	require.Empty(t, OtherCookie([]string{TrialEnv[0], "SECRET=1", MinPort + "=1", MaxPort + "=2"}))
}
