package wrap

import (
	"os/exec"
	"os/signal"
	"testing"

	"github.com/stretchr/testify/require"
)

// Where no keeper can be started, the wrapper starts the plugin itself.
func TestAWrappersOwnChildDiesOfSIGPIPE(t *testing.T) {
	catchSignals()
	defer signal.Reset()
	require.EqualError(t, exec.Command("sh", "-c", "kill -PIPE $$").Run(), "signal: broken pipe")
}
