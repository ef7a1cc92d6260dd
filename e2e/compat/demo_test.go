package compat

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/confine"
)

// runScript runs a script of the repository in the caller's environment, where Go has its caches.
func runScript(t *testing.T, argv ...string) (output string, ok bool) {
	cmd := exec.CommandContext(t.Context(), argv[0], argv[1:]...)
	cmd.Dir, cmd.Env = t.TempDir(), os.Environ()
	out, err := cmd.CombinedOutput()
	if failed := errors.As(err, new(*exec.ExitError)); !failed {
		require.NoError(t, err)
	}
	return string(out), err == nil
}

// demo returns the command that `make demo` runs.
func demo(t *testing.T, shim string) []string {
	return []string{
		filepath.Join(harness.Root(), "scripts/demo"), shim,
		harness.Build(t, "demo-host", "e2e/fixtures/demo/demo-host"),
		harness.Build(t, "demo-plugin", "e2e/fixtures/demo/demo-plugin"),
	}
}

// terraformDemo returns the command that `make demo-terraform` runs, or skips.
func terraformDemo(t *testing.T, shim string) []string {
	harness.NewTerraform(t)
	harness.Provider(t, "local")
	harness.Provider(t, "external")
	harness.Need(t, "busybox")
	harness.Need(t, "curl")
	return []string{filepath.Join(harness.Root(), "scripts/demo-terraform"), shim}
}

func TestDemo(t *testing.T) {
	t.Parallel()
	harness.EachUser(t, func(t *testing.T, uid int) {
		if _, err := confine.Version(); err != nil {
			harness.Skip(t, "%s", err.Error())
		}
		b := harness.NewAs(t, uid, shortTmp)
		argv := demo(t, harness.Shim(t))
		script, err := os.ReadFile(argv[0])
		require.NoError(t, err)
		argv[0] = b.Write("scripts/demo", string(script)) // the checkout may be closed to other users

		b.Setenv("PATH="+b.Mkdir("bin"), "SHIM_POLICY=/a/setting/of/the/caller")
		for _, tool := range strings.Fields("sh env dirname mktemp mkdir realpath ln rm cat sed grep") {
			require.NoError(t, os.Symlink(harness.Need(t, tool), b.Path("bin/"+tool)))
		}
		assert.Regexp(t, `(?s)=> fails.*=> works.*=> wrapped.*=> leaks.*=> denied`, b.Must(argv...).Stdout)
	})
}

func TestDemoSaysWhatTheKernelCantDoAndGoesOn(t *testing.T) {
	t.Parallel()
	for refused, want := range map[string]string{
		"landlock": `=> wrapped.*=> leaks.*fail +Landlock .*=> skipped`,
		"ptrace":   `fail +ptrace .*=> skipped.*=> leaks.*fail +ptrace .*=> skipped`,
	} {
		out, ok := runScript(t, append([]string{harness.Fake(t), "deny", refused}, demo(t, harness.Shim(t))...)...)
		require.True(t, ok, out)
		assert.Regexp(t, `(?s)=> fails.*=> works.*`+want+`.*make demo-terraform`, out)
	}
}

func TestTerraformDemo(t *testing.T) {
	t.Parallel()
	out, ok := runScript(t, terraformDemo(t, harness.Shim(t))...)
	require.True(t, ok, out)
	assert.Regexp(t, `(?s)=> fails.*=> works.*=> [\d.]+ s without shim, [\d.]+ s with it.*`+
		`=> drafted.*=> leaks.*=> denied.*=> reached.*=> refused`, out)
}

func TestDemosFailWithoutACure(t *testing.T) {
	t.Parallel()
	useless := harness.New(t, shortTmp).Script("shim", `while [ "$1" != -- ]; do shift; done; shift; exec "$@"`)
	for name, command := range map[string]func(*testing.T, string) []string{"demo": demo, "Terraform": terraformDemo} {
		t.Run(name, func(t *testing.T) {
			out, ok := runScript(t, command(t, useless)...)
			assert.False(t, ok, out)
			assert.Contains(t, out, "demo: the cure did not show")
		})
	}
}
