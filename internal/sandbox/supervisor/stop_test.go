package supervisor

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/internal/launch/hosts"
)

func TestChoose(t *testing.T) {
	for work, byStage := range map[hosts.Work][3]method{
		hosts.UnknownWork: {notStarted: killNow, starting: killNow, serving: killNow},
		hosts.Reading:     {notStarted: failAndKill, starting: failAndKill, serving: failAndKill},
		hosts.Planning:    {notStarted: failAndKill, starting: failAndKill, serving: cancelPlan},
		hosts.Refreshing:  {notStarted: failAndKill, starting: interruptAndKill, serving: interruptThenFail},
		hosts.Applying:    {notStarted: failAndKill, starting: interruptAndKill, serving: interruptThenFail},
		hosts.Building:    {notStarted: failAndKill, starting: interruptAndKill, serving: interruptThenFail},
	} {
		for plugin, want := range byStage {
			require.Equal(t, want, choose(work, stage(plugin)), "work %d, stage %d", work, plugin)
		}
	}
}
