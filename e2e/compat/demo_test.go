package compat

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

// demo runs scripts/demo in the caller's environment, where Go has its caches.
func demo(t *testing.T, shim string) (output string, ok bool) {
	cmd := exec.CommandContext(t.Context(), filepath.Join(harness.Root(), "scripts/demo"), shim)
	cmd.Dir, cmd.Env = t.TempDir(), os.Environ()
	out, err := cmd.CombinedOutput()
	if _, failed := errors.AsType[*exec.ExitError](err); !failed {
		require.NoError(t, err)
	}
	return string(out), err == nil
}

func TestDemo(t *testing.T) {
	t.Parallel()
	harness.NewTerraform(t)
	harness.Provider(t, "local")
	harness.Provider(t, "external")
	harness.Need(t, "busybox")
	harness.Need(t, "curl")
	out, ok := demo(t, harness.Shim(t))
	require.True(t, ok, out)
	assert.Regexp(t, `(?s)=> fails.*=> works.*=> [\d.]+ s without shim, [\d.]+ s with it.*=> drafted.*=> leaks.*=> denied.*=> reached.*=> refused`, out)
}

func TestDemoFailsWithoutACure(t *testing.T) {
	t.Parallel()
	useless := harness.New(t, shortTmp).Script("shim", `while [ "$1" != -- ]; do shift; done; shift; exec "$@"`)
	out, ok := demo(t, useless)
	assert.False(t, ok, out)
	assert.Contains(t, out, "demo: the cure did not show")
}
