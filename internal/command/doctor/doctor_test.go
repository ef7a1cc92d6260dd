package doctor

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

const (
	terraformLock = `provider "registry.terraform.io/hashicorp/local" { version = "2.0.0" }`
	tofuLock      = `provider "registry.opentofu.org/hashicorp/local" { version = "2.0.0" }`
	localProvider = ".terraform/providers/registry.terraform.io/hashicorp/local/2.0.0/" + platform +
		"/terraform-provider-local"
)

// inTree makes the files in a new directory, which becomes the working one and HOME.
func inTree(t *testing.T, files map[string]string) {
	home := t.TempDir()
	t.Chdir(home)
	t.Setenv("HOME", home)
	for _, key := range []string{"TF_CLI_CONFIG_FILE", "TERRAFORM_CONFIG", "TF_DATA_DIR", "XDG_CONFIG_HOME"} {
		t.Setenv(key, "")
	}
	for path, text := range files {
		require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
		require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	}
}

func pathsOf(plugins []PluginCheck) (all []string) {
	for _, p := range plugins {
		all = append(all, p.Path)
	}
	return all
}

func TestATerragruntTreeIsWalkedOnce(t *testing.T) {
	inTree(t, map[string]string{"a/terragrunt.hcl": "", "b/c/d/e/f/g/terragrunt.hcl": "", ".hidden/terragrunt.hcl": ""})
	events, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	require.NoError(t, err)
	defer func() { _ = unix.Close(events) }()
	require.NoError(t, os.Mkdir("empty", 0o700))
	_, err = unix.InotifyAddWatch(events, "empty", unix.IN_OPEN|unix.IN_CLOSE)
	require.NoError(t, err)

	require.Equal(t, []string{"a", "b/c/d/e/f/g"}, pathsOf(findPlugins(nil)))
	n, err := unix.Read(events, make([]byte, 4096))
	require.NoError(t, err)
	require.Equal(t, 2, n/unix.SizeofInotifyEvent, "one open and one close")
}

func TestOnlyANamedDirectoryIsSearchedDeeply(t *testing.T) {
	inTree(t, map[string]string{"a/b/c/d/e/terragrunt.hcl": ""})
	require.Equal(t, []PluginCheck{}, findPlugins(nil))
	require.Len(t, findPlugins([]string{"."}), 1)
	t.Chdir("a")
	require.Len(t, findPlugins(nil), 1)
}

func TestTheLockFileSaysWhichProvidersToTry(t *testing.T) {
	inTree(t, map[string]string{"main.tf": "", ".terraform.lock.hcl": terraformLock, localProvider: ""})
	require.Equal(t, []string{localProvider}, pathsOf(findPlugins(nil)))
	require.NoError(t, os.Remove(localProvider))
	require.Equal(t, "is not installed for "+platform, findPlugins(nil)[0].Detail)
	require.NoError(t, os.RemoveAll(".terraform"))
	require.Contains(t, findPlugins(nil)[0].Detail, "has not been initialised")
}

func TestOverridesAreReadInBothSyntaxes(t *testing.T) {
	both := []override{{"a/b", "/x"}, {"c/d", "/y"}}
	check := func(text string, want []override) {
		inTree(t, map[string]string{".terraformrc": text})
		got, err := devOverrides("")
		assert.NoError(t, err, text)
		assert.Equal(t, want, got, text)
	}
	for _, text := range []string{
		"provider_installation {\n dev_overrides {\n \"A/b\" = \"/x/\"\n \"c/d\" = \"/y\"\n }\n direct {}\n}",
		"provider_installation {\n dev_overrides { \"a/b\" = \"/x\" }\n dev_overrides { \"c/d\" = \"/y\" }\n}",
		`{"provider_installation": {"dev_overrides": {"a/b": "/x", "c/d": "/y"}}}`,
		`{"provider_installation": {"dev_overrides": {"a/b": "/x", "c/d": "/y"}, "direct": {}}}`,
		`{"provider_installation": [{"dev_overrides": [{"a/b": "/x", "c/d": "/y"}], "direct": [{"exclude": ["a/b"]}]}]}`,
	} {
		check(text, both)
	}
	check("provider_installation {\n direct {}\n}\ncredentials \"example.com\" { token = \"made-up\" }", nil)
	check("", nil)
	inTree(t, map[string]string{".terraformrc": "provider_installation {"})
	_, err := devOverrides("")
	require.ErrorContains(t, err, ".terraformrc can't be parsed")
}

func TestOnlyTerraformExpandsVariablesInOverrides(t *testing.T) {
	t.Setenv("DEV", "/dev-dir")
	for _, c := range []struct{ file, lock, want string }{
		{".terraformrc", terraformLock, "/dev-dir"},
		{".terraformrc", `provider "registry.terraform.io/acme/tofu" {}`, "/dev-dir"},
		{".terraformrc", "", "/dev-dir"},
		{".terraformrc", tofuLock, "$DEV"},
		{".tofurc", "", "$DEV"},
	} {
		inTree(t, map[string]string{c.file: `provider_installation { dev_overrides { "a/b" = "$DEV" } }`})
		got, err := devOverrides(c.lock)
		require.NoError(t, err)
		require.Equal(t, []override{{"a/b", c.want}}, got, c)
	}
}

func TestAMissingFeatureFailsOnlyIfItIsNeeded(t *testing.T) {
	refused := errors.New("refused")
	require.Equal(t, OK, feature("f", nil, true, "slower").Status)
	require.Equal(t, Check{Name: "f", Status: Warn, Detail: "slower: refused"}, feature("f", refused, false, "slower"))
	require.Equal(t, Fail, feature("f", refused, true, "slower").Status)
}
