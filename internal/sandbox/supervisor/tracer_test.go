package supervisor

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/internal/sandbox/denial"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/policy"
)

func TestOnlyAWatchedPolicysVariablesAreLookedFor(t *testing.T) {
	require.Equal(t, []string{"A"}, wanted(&denial.Plugin{Layers: []denial.Layer{
		{Rule: policy.Rule{Denials: policy.Stop}, Withheld: []string{"A"}},
		{Rule: policy.Rule{Denials: policy.Off}, Withheld: []string{"B"}},
	}}))
}
