package sandbox

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/plugin-shim/plugin-shim/internal/sandbox/policy"
)

func resolveUnder(rule policy.Rule, env ...string) decided {
	rule.Match = matching("*")
	return decide(launchOf(env...), nil, policyOf(rule))
}

func TestOnlyAPluginThatNeedsASupervisorHasOne(t *testing.T) {
	for _, c := range []struct {
		policy.Rule
		has bool
	}{
		{policy.Rule{}, false},
		{policy.Rule{Denials: policy.Off}, false},
		{policy.Rule{Denials: policy.Stop, Unconfined: true}, false},
		{policy.Rule{Denials: policy.List}, true},
		{policy.Rule{Denials: policy.Stop}, true},
		{policy.Rule{Denials: policy.Off, HasConnect: true}, true},
	} {
		assert.Equal(t, c.has, resolveUnder(c.Rule).Supervised != nil, "%+v", c.Rule)
	}
}
