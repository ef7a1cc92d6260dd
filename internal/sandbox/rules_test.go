package sandbox

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/internal/launch/hosts"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/policy"
)

func under(rule policy.Rule, l asked) decided {
	rule.Match = matching("hashicorp/aws")
	return decide(l, nil, policyOf(rule))
}

func TestFromWantsTheProviderThatTheRuleNames(t *testing.T) {
	for file, admitted := range map[string]bool{
		strings.Replace(aws, "5.0.0", "5.1.0", 2):                        true,
		"/mirror/terraform-provider-aws_v5.0.0":                          true,
		strings.ReplaceAll(aws, "aws", "external"):                       false,
		strings.Replace(aws, "hashicorp", "acme", 1):                     false,
		strings.Replace(aws, "registry.terraform.io", "example.test", 1): false,
		"/mirror/terraform-provider-awscc":                               false,
		"/mirror/sh":                                                     false,
	} {
		d := under(policy.Rule{From: "/mirror"},
			asked{Path: strings.Replace(aws, "/mirror", "/work", 1), RealPath: file, Dir: "/work"})
		assert.Equal(t, admitted, d.Refusal == nil, file)
		if admitted {
			assert.Equal(t, file, d.Path, "the checked file is the one to execute")
		}
	}
	require.ErrorContains(t, under(policy.Rule{UnsetInFrom: "MIRROR"}, launchOf()).Refusal, "$MIRROR, which is not set")
}

func TestACookieIsWhatTheHostAdded(t *testing.T) {
	for _, c := range []struct {
		key     string
		hostEnv []string
		isKept  bool
	}{
		{"ZZ_TOKEN", []string{"ZZ_TOKEN=1"}, false}, {"MY_PLUGIN_TOKEN", []string{"MY_PLUGIN_TOKEN=1"}, false},
		{"COOKIE", []string{"A=1"}, true},
		{"ZZ_TOKEN", nil, false}, {"OTHER_PLUGIN_COOKIE", nil, true},
	} {
		l := launchOf(c.key+"=1", hosts.MinPort+"=1", hosts.MaxPort+"=2")
		l.HostEnv = c.hostEnv
		assert.Equal(t, c.isKept, strings.Contains(strings.Join(under(policy.Rule{}, l).Env, " "), c.key), c)
	}
}

func TestOnlyAPluginWithANetworkReachesTheResolvers(t *testing.T) {
	assert.False(t, under(policy.Rule{}, launchOf()).Confine[0].NoResolver)
	assert.True(t, under(policy.Rule{Offline: true}, launchOf()).Confine[0].NoResolver)
}
