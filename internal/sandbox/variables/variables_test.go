package variables

import (
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/internal/launch/plugins"
)

func TestWhatAPluginReads(t *testing.T) {
	set := strings.Fields(`AWS_PROFILE aws_profile AWS_PAGER PGHOST PGDATA GITHUB_ORGANIZATION GITHUB_SHA CI_JOB_TOKEN
		CI_JOB_ID MY_CLOUD_KEY LOCAL_X SSH_AUTH_SOCK`)
	for file, want := range map[string]string{
		"terraform-provider-aws_v6.0.0_x5": "AWS_PROFILE",
		"terraform-provider-postgresql":    "PGHOST",
		"terraform-provider-github":        "GITHUB_ORGANIZATION",
		"terraform-provider-gitlab":        "CI_JOB_TOKEN",
		"terraform-provider-My-Cloud":      "MY_CLOUD_KEY",
		"packer-plugin-amazon_v1.0.0":      "AWS_PROFILE",
		"terraform-provider-local":         "",
		"terraform-provider-ssh":           "",
		"terraform-provider-*":             "",
	} {
		globs, _ := Of(plugins.Identify(file))
		assert.Equal(t, want, strings.Join(Matching(globs, set), " "), file)
	}
	for process, want := range map[string]string{"aws-iam-authent": "AWS_PROFILE", "ssh": "SSH_AUTH_SOCK", "awsx": ""} {
		assert.Equal(t, want, strings.Join(Matching(OfProgram(process), set), " "), process)
	}
}

func TestEachGlobIsANameOrAPrefix(t *testing.T) {
	globs := append(OfPrograms(), ambient()...)
	for _, row := range providers {
		globs = append(globs, strings.Fields(row)...)
	}
	for _, glob := range globs {
		assert.Regexp(t, `^[A-Z][A-Z_]+\*?$`, glob)
	}
}

// The test's own program holds the names of this list, but not those that are put together as it runs.
func TestAGuessIsANameThatStandsInTheProgram(t *testing.T) {
	self, err := os.Executable()
	require.NoError(t, err)
	names := strings.Fields("ACME_API_TOKEN PGHOST STAGING XDG_CONFIG_HOME HTTPS_PROXY SSL_CERT_FILE acme_region")
	names = append(names, strings.ToUpper("acme_absent"), strings.ToUpper("acme_api"), strings.ToUpper("api_token"))
	guessed, err := Guess(self, names)
	require.NoError(t, err)
	require.Equal(t, []string{"ACME_API_TOKEN", "PGHOST"}, guessed)

	script := t.TempDir() + "/script"
	require.NoError(t, os.WriteFile(script, []byte("#!/bin/sh\n# ACME_API_TOKEN"), 0o600))
	for _, file := range []string{script, script + "-missing", filepath.Dir(script)} {
		guessed, err = Guess(file, names)
		require.NoError(t, err)
		require.Empty(t, guessed)
	}
}

var longRun = regexp.MustCompile("[A-Z0-9_]{5,}")

func requireAllRuns(t *testing.T, text string) {
	whole, err := capitalsOf(strings.NewReader(text))
	require.NoError(t, err)
	require.Equal(t, strings.Join(longRun.FindAllString(text, -1), " "), strings.TrimSpace(whole))
	inPieces, err := capitalsOf(iotest.OneByteReader(strings.NewReader(text)))
	require.NoError(t, err)
	require.Equal(t, whole, inPieces)
}

func TestNoRunOfCapitalsIsMissed(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	for range 3000 {
		text := make([]byte, rng.IntN(60))
		for i := range text {
			text[i] = "AZ09__a\x00"[rng.IntN(8)]
		}
		requireAllRuns(t, string(text))
	}
	_, err := capitalsOf(strings.NewReader(strings.Repeat("0", 3*searchBuffer)))
	require.NoError(t, err)
}

func FuzzCapitals(f *testing.F) {
	f.Add("aAWS_PROFILEb\x00PGHOST")
	f.Fuzz(func(t *testing.T, text string) { requireAllRuns(t, text[:min(len(text), searchBuffer/2)]) })
}

func TestOnlyCertificatesAreGiven(t *testing.T) {
	dir, err := filepath.EvalSymlinks(t.TempDir())
	require.NoError(t, err)
	setup := exec.Command("sh", "-ec", `echo '-----BEGIN CERTIFICATE-----' >ca; echo 'password' >secret
		cat ca >both; echo '-----BEGIN EC PRIVATE KEY-----' >>both; mkfifo pipe
		mkdir hashed mixed linked; cp ca hashed/own; ln -s own hashed/1.0; ln -s ../ca hashed/2.0; ln -s gone hashed/3.0
		cp ca secret mixed; ln -s ../secret linked/1.0`)
	setup.Dir = dir
	require.NoError(t, setup.Run())
	for name, want := range map[string][]string{
		"ca": {dir + "/ca"}, "hashed": {dir + "/hashed", dir + "/ca"},
		"secret": nil, "both": nil, "pipe": nil, "mixed": nil, "linked": nil, "missing": nil, ".": nil,
	} {
		assert.Equal(t, want, Certificates(filepath.Join(dir, name)), name)
	}
	assert.Empty(t, Certificates(""))
}
