package hosts

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestWorkOf(t *testing.T) {
	terraform := Program{Path: "/bin/tf", Package: "github.com/hashicorp/terraform"}
	for line, want := range map[string]Work{
		"plan -out plan": Planning, "plan -destroy": Planning, "-chdir=plan apply plan": Applying, "destroy": Applying,
		"test": Applying, "a-command-of-the-future": Applying, "refresh": Refreshing,
		"validate": Reading, "init -upgrade": Reading, "output -json": Reading, "-version": Reading,
	} {
		require.Equal(t, want, WorkOf(terraform, strings.Fields("tf "+line)), line)
	}
	apply := []string{"x", "apply"}
	require.Equal(t, Applying, WorkOf(Program{Path: "/bin/terraform", Go: true}, apply), "too old for build information")
	require.Equal(t, Building, WorkOf(Program{Package: "github.com/hashicorp/packer"}, apply))
	require.Equal(t, UnknownWork,
		WorkOf(Program{Package: "github.com/gruntwork-io/terragrunt", Path: "terragrunt"}, apply))
	require.Equal(t, UnknownWork, WorkOf(Program{Path: "/bin/terraform"}, apply), "a script")
}
