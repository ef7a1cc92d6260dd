package run

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/internal/command/settings"
	"github.com/plugin-shim/plugin-shim/internal/launch/hosts"
	"github.com/plugin-shim/plugin-shim/internal/launch/options"
	"github.com/plugin-shim/plugin-shim/internal/sys/environ"
	"github.com/plugin-shim/plugin-shim/internal/sys/finding"
	"github.com/plugin-shim/plugin-shim/internal/sys/paths"
	"github.com/plugin-shim/plugin-shim/internal/sys/proc"
)

// Under a host's name, the test binary is a link to shim.
func TestMain(m *testing.M) {
	if !IsLink() {
		os.Exit(m.Run())
	}
	cause, _, status := finding.Split(Link(os.Args[1:]))
	fmt.Println(cause)
	os.Exit(status)
}

func self(t *testing.T) string {
	path, err := proc.Self()
	require.NoError(t, err)
	return path
}

// throughLink runs a link named terraform, with scripts of that name after it on PATH.
func throughLink(t *testing.T, env []string, scripts ...string) (output string, status int) {
	dirs := []string{t.TempDir()}
	require.NoError(t, os.Symlink(self(t), dirs[0]+"/terraform"))
	for _, script := range scripts {
		dir := t.TempDir()
		require.NoError(t, os.WriteFile(dir+"/terraform", []byte("#!/bin/sh\n"+script), 0o700))
		dirs = append(dirs, dir)
	}
	cmd := exec.Command(dirs[0]+"/terraform", "plan")
	cmd.Env = append([]string{"PATH=" + strings.Join(dirs, ":"), "SHIM_NO_WRAP=1"}, env...)
	out, _ := cmd.CombinedOutput()
	return string(out), cmd.ProcessState.ExitCode()
}

func TestALinkPassesOverAFrontEndThatComesBack(t *testing.T) {
	output, status := throughLink(t, nil, `echo front; exec terraform "$@"`, `echo real "$@"; exit 2`)
	require.Equal(t, "front\nreal plan\n", output)
	require.Equal(t, 2, status)
}

func TestALinkGivesUpOnAFrontEndThatOnlyComesBack(t *testing.T) {
	output, status := throughLink(t, nil, `echo front; exec terraform "$@" more`)
	require.Equal(t, strings.Repeat("front\n",
		maxVisits)+"terraform is a link to shim, and no real terraform is on PATH\n", output)
	require.Equal(t, finding.StatusNotFound, status)
}

func TestAHostDoesNotInheritAPluginsMarks(t *testing.T) {
	output, _ := throughLink(t, []string{hosts.MinPort + "=1"}, "echo ${"+hosts.MinPort+"-unset}")
	require.Equal(t, "unset\n", output)
}

func TestNoWrapRefusesIsolationAndWarnsOfAReport(t *testing.T) {
	output, status := throughLink(t, []string{"SHIM_TMPFS=1"}, "echo ran")
	require.NotContains(t, output, "ran\n")
	require.Equal(t, finding.StatusFailed, status)
	output, _ = throughLink(t, []string{"SHIM_REPORT=1"}, "echo ran")
	require.Regexp(t, "there will be no report.*\nran\n", output)
}

func TestTheEnvironmentAddsHostNames(t *testing.T) {
	require.True(t, IsHostName("/bin/tofu"))
	require.False(t, IsHostName("vault"))
	t.Setenv("SHIM_HOST", "Vault")
	t.Setenv("SHIM_TRANSPORT", "invalid")
	require.True(t, IsHostName("vault"))
}

func TestAWrapperThatCantRunIsRefused(t *testing.T) {
	for cause, wrapper := range map[string][]string{
		`the wrapper "missing" is not on PATH`: {"missing"},
		"the wrapper /missing does not exist":  {"/missing"},
		"the wrapper / is a directory":         {"/"},
		"shim with the arguments doctor":       {self(t), "doctor"},
		"--follow is a flag of run":            {self(t), "wrap", "--follow"},
		"is not abstract, path or direct":      {self(t), "wrap", "--transport=post"},
		"the wrapper /inner does not exist":    {self(t), "wrap", "/inner"},
	} {
		require.ErrorContains(t, CheckWrapper(&settings.Config{Options: options.Options{Wrapper: wrapper}}), cause)
	}
}

func TestShimAsTheWrapperAddsItsFlagsToTheRuns(t *testing.T) {
	wrapper := environ.QuoteWords([]string{
		self(t), "wrap", "--transport=direct", "--log=info", "--offline=b", "/bin/sh", "-e",
	})
	c, err := settings.Load(nil, []string{"TF_PLUGIN_WRAPPER=" + wrapper, "SHIM_TRANSPORT=path", "SHIM_OFFLINE=a"},
		options.ForRun)
	require.NoError(t, err)
	require.NoError(t, CheckWrapper(&c))
	require.Equal(t, []string{
		"--wrapper=/bin/sh -e", "--follow=true", "--offline=a,b", "--transport=path", "--log=info",
	}, c.Args(options.ForRun))
}

func TestAMissingTmpdirIsMadeButAMissingDirIsRefused(t *testing.T) {
	tmp := filepath.Join(t.TempDir(), "new")
	t.Setenv("TMPDIR", tmp)
	name, err := hostTmpDir(&settings.Config{}, hosts.Program{Path: "terraform"})
	require.NoError(t, err)
	defer name.Close()
	require.True(t, paths.SameFile(tmp, name.Path))
	_, err = hostTmpDir(&settings.Config{Options: options.Options{Dir: "/dev/null/dir"}}, hosts.Program{Path: "terraform"})
	require.ErrorIs(t, err, finding.ErrNoTempDir)
}
