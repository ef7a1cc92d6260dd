package supervisor

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/internal/sandbox/denial"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/policy"
)

func TestAPathIsReadableOnlyIfEveryPolicyGivesIt(t *testing.T) {
	w := &denial.Supervised{Dir: "/work", Layers: []denial.Layer{
		{Rule: policy.Rule{Read: []string{"/outer", "both"}}}, {Rule: policy.Rule{Write: []string{"/outer/out", "both"}}},
	}}
	require.Subset(t, readable(w), []string{"/work/both", "/outer/out"})
	require.NotContains(t, readable(w), "/outer")
}
