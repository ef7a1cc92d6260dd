package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

func TestNoiseBeforeTheHandshakeBreaksOnlyBareTerraform(t *testing.T) {
	t.Parallel()
	b := harness.New(t, 40)
	tf, _ := withProvider(b, "#!/bin/sh\nprintf 'a|b|c|d\\n\\0\\377\\nsee 1|5|unix|/x\\n42'\nexec "+realProvider(t))
	require.Equal(t, 1, b.Run(tf, "validate").Status)
	require.Empty(t, b.Must(b.Shim(nil, tf, "validate")...).Stderr)
}

func TestNoiseOfAnyLengthGoesToStderrInBoundedMemory(t *testing.T) {
	t.Parallel()
	const size = 64 << 20
	b := harness.New(t, 150)
	wrapper := b.Start(harness.Shim(t),
		b.Script("plugin", fmt.Sprintf("head -c %d /dev/zero; exec %s -once", size, harness.Fake(t))))
	plugin := wrapper.Plugin()
	require.Less(t, harness.ProcInt(wrapper.Process.Pid, "VmHWM"), 16<<10, "KiB")
	require.NoError(t, echo(dial(t, plugin.Address), 1, 10))
	require.Zero(t, wrapper.Status())
	require.True(t, wrapper.Errors.String() == strings.Repeat("\x00", size)+"\n")
}

func TestWhatFollowsTheHandshakePassesThrough(t *testing.T) {
	t.Parallel()
	b := harness.New(t, 150)
	r := b.Run(harness.Shim(t),
		b.Script("plugin", `printf 'before\n1|7|tcp|127.0.0.1:1|netrpc|\r\n1|7|unix|/x\n\0after'; echo err >&2; exit 9`))
	require.Equal(t, "1|7|tcp|127.0.0.1:1\n1|7|unix|/x\n\x00after", r.Stdout)
	require.ElementsMatch(t, []string{"before", "err"}, strings.Fields(r.Stderr))
	require.Equal(t, 9, r.Status)
}

func TestPackerBefore17KeepsItsThreeFields(t *testing.T) {
	t.Parallel()
	b := harness.New(t, 150)
	b.Setenv("PACKER_PLUGIN_MIN_PORT=10000")
	require.Regexp(t, `^4\|unix\|@plugin-shim-\w+\n$`,
		b.Must(harness.Shim(t), b.Script("plugin", `echo "4|unix|$TMPDIR/packer-plugin1"`)).Stdout)
}

func TestAScriptMayLeaveThePluginInTheBackground(t *testing.T) {
	t.Parallel()
	b := harness.New(t, 150)
	wrapper := b.Start(harness.Shim(t), b.Script("plugin", fmt.Sprintf(
		"{ while kill -0 $$ 2>/dev/null; do sleep 0.01; done; exec %s -once; } &", harness.Fake(t))))
	require.NoError(t, echo(dial(t, wrapper.Plugin().Address), 1, 1000))
	require.Zero(t, wrapper.Status())
	b.RequireCleanTmp()
}
