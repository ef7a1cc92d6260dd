package policy

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/internal/sys/finding"
)

func reattaching(source string) string {
	return fmt.Sprintf(`{%q: {"Protocol": "grpc", "Pid": 1, "Addr": {"Network": "unix", "String": "/s"}}}`, source)
}

func TestOnlyAnUnrestrictedProviderMayBeReattached(t *testing.T) {
	policies := []Policy{{File: "p.toml", Rules: []Rule{
		{Line: 1, Match: []Pattern{"hashicorp/aws"}},
		{Line: 2, Match: []Pattern{"registry.opentofu.org/acme/db"}},
		{Line: 3, Match: []Pattern{"acme/offline"}, Unconfined: true, Offline: true},
		{Line: 4, Match: []Pattern{"acme/pinned"}, Unconfined: true, From: "/opt"},
		{Line: 5, Match: []Pattern{"*/*", "terraform-provider-mine"}, Unconfined: true},
	}}}
	for source, refusal := range map[string]string{
		"aws":                                 "p.toml:1",
		"HashiCorp/AWS":                       "p.toml:1",
		"registry.terraform.io/hashicorp/aws": "p.toml:1",
		"registry.terraform.io:443/hashicorp/aws": "p.toml:1",
		"acme/db":                        "p.toml:2", // as OpenTofu reads it
		"acme/offline":                   "p.toml:3",
		"acme/pinned":                    "p.toml:4",
		"example.test/acme/other":        `add a rule with match = "example.test/acme/other"`,
		"hashicorp/random":               "--offline can't be enforced",
		"registry.terraform.io/acme/db":  "",
		"registry.terraform.io/-/legacy": "",
		"example.test/acme/mine":         "",
	} {
		err := CheckReattached(reattaching(source), policies, []Pattern{"hashicorp/random"})
		if refusal == "" {
			assert.NoError(t, err, source)
		} else {
			assert.ErrorContains(t, err, refusal, source)
			assert.ErrorIs(t, err, finding.ErrNotIsolated, source)
		}
	}
}

func TestEveryPolicyHasToLeaveAReattachedProviderFree(t *testing.T) {
	free := Policy{File: "free.toml", Rules: []Rule{{Match: []Pattern{"*"}, Unconfined: true}}}
	strict := Policy{File: "strict.toml", Rules: []Rule{{Match: []Pattern{"*"}}}}
	require.NoError(t, CheckReattached(reattaching("aws"), []Policy{free}, nil))
	require.ErrorContains(t, CheckReattached(reattaching("aws"), []Policy{free, strict}, nil), "strict.toml")
	require.NoError(t, CheckReattached("", []Policy{strict}, nil))
	require.NoError(t, CheckReattached("{}", []Policy{strict}, nil))
	require.ErrorContains(t, CheckReattached("{", []Policy{free}, nil), "is not the JSON")
	require.NoError(t, CheckReattached("{", nil, nil), "without isolation, the value is the host's business")
}
