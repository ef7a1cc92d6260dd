package draft

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/internal/sandbox/policy"
	"github.com/plugin-shim/plugin-shim/internal/sys/sock"
)

// project makes these files in a new working directory, and returns its parent, which $TOP names.
func project(t *testing.T, files ...string) string {
	top, err := filepath.EvalSymlinks(t.TempDir())
	require.NoError(t, err)
	for _, file := range append(files, "main.tf") {
		file = filepath.Join(top, "project", file)
		require.NoError(t, os.MkdirAll(filepath.Dir(file), 0o700))
		require.NoError(t, os.WriteFile(file, nil, 0o600))
	}
	t.Chdir(top + "/project")
	for name, dir := range map[string]string{
		"TOP": "", "HOME": "/home", "PATH": "/bin", "TMPDIR": "/tmp",
		"TF_PLUGIN_CACHE_DIR": "/cache", "XDG_RUNTIME_DIR": "/run",
	} {
		t.Setenv(name, top+dir)
	}
	t.Setenv("TF_DATA_DIR", "")
	return top
}

func policyOf(t *testing.T, keys string) policy.Policy {
	p, err := policy.Parse(os.Getenv("TOP")+"/policies/p.toml", []byte("version = 1\n[[plugin]]\nmatch = '*'\n"+keys))
	require.NoError(t, err)
	return p
}

func TestGuardedNamesWhatARuleCanChange(t *testing.T) {
	top := project(t, "module/main.tf", "../policies/p.toml", "../tmp/file", "../bin/tool")
	self, err := os.Executable()
	require.NoError(t, err)
	for write, want := range map[string]string{
		"out": "", "~/.aws": "", "$TOP/binaries": "",
		".": "the configuration, the installed providers", "main.tf": "the configuration", "module": "the configuration",
		".terraform/modules/a": "the configuration", ".terraform/providers/a": "the installed providers",
		"$TOP/cache":    "the installed providers",
		"$TOP/mirror/a": "the installed providers", "~": "the installed providers", "../policies": "the policy", self: "shim",
		"../bin": "a directory on PATH", "$TOP/bin/tool": "a directory on PATH", "$TOP/tmp": "other plugins' temp files",
	} {
		p := policyOf(t, fmt.Sprintf("write = [%q]\nfrom = %q", write, top+"/mirror"))
		assert.Equal(t, want, strings.Join(Guarded(TempSettings{}, p, p.Rules[0], "."), ", "), write)
	}
}

func TestRunLooksFromTheHostsDirectoryAtItsOwnPolicies(t *testing.T) {
	project(t, "prod/module/main.tf")
	own := []policy.Policy{policyOf(t, "write = ['module']\nconnect = []\ndenials = 'stop'")}
	assert.Empty(t, ReviewRun(TempSettings{}, own, []string{"terraform", "plan"}))
	assert.Contains(t, fmt.Sprint(ReviewRun(TempSettings{}, own, []string{"terraform", "-chdir=prod", "plan"})),
		"p.toml:2: the rule lets a plugin change the configuration")
	assert.Empty(t, ReviewRun(TempSettings{}, nil, []string{"terraform", "-chdir=prod", "plan"}))
}

func TestASocketThatARuleNamesIsMeantToBeOpen(t *testing.T) {
	top := project(t, "file")
	_, err := sock.Listen("agent", 0)
	require.NoError(t, err)
	t.Setenv("SSH_AUTH_SOCK", top+"/project/agent")
	t.Setenv("DOCKER_HOST", "unix://"+top+"/project/file")
	open := fmt.Sprint(Review(policyOf(t, "write = ['.']"), "."))
	assert.Contains(t, open, "/project/agent open")
	assert.NotContains(t, open, "/project/file", "it is no socket")
	assert.NotContains(t, fmt.Sprint(Review(policyOf(t, "write = ['$SSH_AUTH_SOCK']"), ".")), "/project/agent")
}

func TestForesee(t *testing.T) {
	top := project(t, "../home/.aws/credentials", "../dotfiles/config", "../token", "../second")
	for link, target := range map[string]string{
		"config": "../../dotfiles/config", "inside": "credentials", "dangling": "/no/file", "null": os.DevNull,
	} {
		require.NoError(t, os.Symlink(target, top+"/home/.aws/"+link))
	}
	t.Setenv("CLOUD_TOKEN", top+"/token")
	t.Setenv("LIST", top+"/token:"+top+"/second")
	for keys, want := range map[string]string{
		"read = ['~/.aws']":                               "$TOP/home/.aws/config is a link to $TOP/dotfiles/config",
		"read = ['~/.aws', '$TOP/dotfiles']":              "",
		"read = ['~/.aws']\nignore = ['*/dotfiles/*']":    "",
		"read = ['~/.aws/config']":                        "",
		"env = ['CLOUD_*']":                               "CLOUD_TOKEN names $TOP/token",
		"env = ['CLOUD_*']\nread = ['$CLOUD_TOKEN']":      "",
		"env = ['CLOUD_*']\nset = { CLOUD_TOKEN = 'no' }": "",
		"env = ['LIST']\nread = ['../token']":             "LIST names $TOP/second",
		"set = { CA = '../token' }":                       "CA names $TOP/token",
	} {
		p := policyOf(t, keys)
		warnings := Foresee(p, p.Rules[0], ".")
		if want == "" {
			assert.Empty(t, warnings, keys)
		} else if assert.Len(t, warnings, 1, keys) {
			assert.ErrorContains(t, warnings[0], os.ExpandEnv(want))
		}
	}
}
