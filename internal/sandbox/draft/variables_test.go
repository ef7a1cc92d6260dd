package draft

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/plugin-shim/plugin-shim/internal/sandbox/denial"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/policy"
)

func TestADraftNeverUndoesAWithhold(t *testing.T) {
	uses := []denial.Denial{
		{Kind: denial.Variable, What: "AWS_*"}, {Kind: denial.Variable, What: "STAGE"},
		{Kind: denial.Choice, What: "AWS_REGION"}, {Kind: denial.Choice, What: "TF_VAR_a"},
	}
	for _, c := range []struct {
		policy.Rule
		given, asked string
	}{
		{policy.Rule{}, "AWS_* STAGE", `"TF_VAR_*"`},
		{policy.Rule{Ignore: []string{"*/.git/*index.lock", "STAGE_*"}}, "AWS_* STAGE", `"TF_VAR_*"`},
		{policy.Rule{Withhold: []string{"aws_secret_access_key"}}, "STAGE", `"AWS_REGION", "TF_VAR_*"`},
		{policy.Rule{Top: policy.Inherited{Withhold: []string{"*_KEY"}}}, "STAGE", `"AWS_REGION", "TF_VAR_a"`},
	} {
		n := needs{entries: map[string][]string{}}
		n.addVariables(c.Rule, uses)
		assert.Equal(t, c.given, strings.Join(n.entries["env"], " "))
		assert.Equal(t, []string{"env = [" + c.asked + "]", "withhold = [" + c.asked + "]"}, n.choice[1:])
	}
}

func TestANewRuleRespectsTheTopOfTheFile(t *testing.T) {
	const top = "version = 1\nenv = ['REGION']\nwithhold = ['AWS_*', 'STAGE', 'GH_PAT']\nignore = ['*/cache']\n"
	uses := used("env AWS_*", "env STAGE", "env REGION", "choice GH_PAT", "read cache", "env TIER")
	const rule = "\n[[plugin]]\nmatch = \"hashicorp/x\"\nenv = [\"TIER\"]\nconnect = []\n"
	assert.Equal(t, top+rule, added(t, top, uses))
}
