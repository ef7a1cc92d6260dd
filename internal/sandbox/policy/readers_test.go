package policy

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/internal/launch/hosts"
)

func readerAt(source string) Reader {
	if _, kind, isAddress := strings.Cut(source, "/"); isAddress {
		source = "/m/registry.terraform.io/" + source + "/1.0.0/linux_amd64/terraform-provider-" + kind
	}
	return ReaderOf(hosts.Identify(source))
}

func TestWhatAPluginReads(t *testing.T) {
	set := strings.Fields(`AWS_PROFILE aws_profile AWS_PAGER PGHOST PGDATA PG_CONN_STR GITHUB_ORGANIZATION GITHUB_SHA
		CI_JOB_TOKEN GITLAB_TOKEN MY_CLOUD_KEY LOCAL_X EXTERNAL_X TF_VAR_config_file_profile TF_VAR_db GCE_METADATA_HOST
		IDENTITY_ENDPOINT IDENTITY_HEADER MSI_ENDPOINT IMDS_ENDPOINT GITLAB_CONFIG DOCKER_CONFIG BIGTABLE_EMULATOR_HOST`)
	for source, want := range map[string]struct {
		owns    string
		inTable bool
	}{
		"terraform-provider-aws_v6.0.0_x5": {"AWS_PROFILE", true},
		"cyrilgdn/postgresql":              {"PGHOST", true},
		"integrations/github":              {"GITHUB_ORGANIZATION", true},
		"gitlabhq/gitlab":                  {"GITLAB_TOKEN GITLAB_CONFIG", true},
		"oracle/oci":                       {"TF_VAR_config_file_profile", true},
		"hashicorp/oci":                    {"TF_VAR_config_file_profile", true},
		"hashicorp/google":                 {"GCE_METADATA_HOST BIGTABLE_EMULATOR_HOST", true},
		"hashicorp/helm":                   {"DOCKER_CONFIG", true},
		"Azure/azapi":                      {"IDENTITY_ENDPOINT IDENTITY_HEADER MSI_ENDPOINT IMDS_ENDPOINT", true},
		"hashicorp/local":                  {"", true},
		"acme/local":                       {"LOCAL_X", false},
		"hashicorp/external":               {"", false},
		"tflint-ruleset-aws":               {"AWS_PROFILE AWS_PAGER", false},
		"terraform-provider-My-Cloud":      {"MY_CLOUD_KEY", false},
		"terraform-provider-*":             {"", false},
		"packer":                           {"", false},
	} {
		reader := readerAt(source)
		owned := slices.DeleteFunc(slices.Clone(set), func(name string) bool {
			return !reader.Owns(name, MachineFamily(set))
		})
		assert.Equal(t, want.owns, strings.Join(owned, " "), source)
		assert.Equal(t, want.inTable, reader.InTable, source)
	}
}

func TestTheBaseHasOnlyExactNamesAndNoCredential(t *testing.T) {
	for _, name := range base() {
		assert.Regexp(t, `^[A-Z][A-Z0-9_]+$`, name)
		assert.NotRegexp(t, `TOKEN|PASS|SECRET|KEY|JWT|REPOSITORY_URL`, name)
	}
}

func TestFewOfAMachinesOwnNamesAreUndecided(t *testing.T) {
	files, _ := filepath.Glob("testdata/*.txt")
	require.Len(t, files, 5)
	isCredential := regexp.MustCompile(`TOKEN|PASSWORD|SECRET|_KEY_FILE|_USER$|CI_REPOSITORY_URL|AUTH_SOCK|KRB5CCNAME`)
	for _, file := range files {
		text, err := os.ReadFile(file)
		require.NoError(t, err)
		names := strings.Fields(regexp.MustCompile("#.*").ReplaceAllString(string(text), ""))
		require.Greater(t, len(names), 50, file)
		inFamily := MachineFamily(names)
		var undecided []string
		for _, name := range names {
			switch {
			case IsBaseVariable(name):
			case isCredential.MatchString(name):
				assert.False(t, inFamily(name), "%s has to be decided", name)
			case !inFamily(name):
				undecided = append(undecided, name)
			}
			for source := range providers {
				if readerAt(source).Owns(name, inFamily) && !IsBaseVariable(name) { // each is a login of that provider's
					assert.Regexp(t, "^(ACTIONS_ID_TOKEN_|KUBERNETES_SERVICE_|KUBECONFIG)", name, source)
				}
			}
		}
		t.Log(file, len(names), "names; undecided:", undecided)
		assert.LessOrEqual(t, len(undecided), 5, "%s: %s", file, undecided)
	}
}

func TestWhatBelongsToAFamily(t *testing.T) {
	inside := strings.Fields(`CI_NEXT_YEARS_NAME RUNNER_NEW GITHUB_NEW JAVA_HOME_99_X64 ATLANTIS_NEW TG_NEW
		TF_CLI_ARGS_init TF_DISABLE_PLUGIN_TLS FF_MASK_ALL_DEFAULT_TOKENS KUBERNETES_SERVICE_HOST
		MY_DB_SERVICE_HOST MY_DB_SERVICE_PORT_SQL MY_DB_PORT MY_DB_PORT_5432_TCP MY_DB_PORT_5432_TCP_PORT`)
	outside := strings.Fields(`CI_NEW_TOKEN CI_JOB_JWT_V2 GITHUB_PAT GITHUB_OWNER ATLANTIS_GH_APP_KEY_FILE SSH_AUTH_SOCK
		SSH_PRIVATE_KEY GIT_ASKPASS DB_PORT ORDERS_SERVICE_HOST TF_WORKSPACE TF_VAR_x PYTHONPATH PIP_INDEX_URL BASH_ENV`)
	all := slices.Concat(inside, outside)
	assert.Equal(t, outside, slices.DeleteFunc(slices.Clone(all), MachineFamily(all)))
}

func TestWhatADraftTakesForAPlainSetting(t *testing.T) {
	for _, value := range []string{"live", "Blue", "true", "eu-west-1", "42", "v1.2.3", "/usr/lib:/opt", "/usr", "./lib"} {
		assert.True(t, IsPlain("SETTING", value), value)
		for _, name := range []string{"GH_PAT", "db_password", "PG_CONN_STR", "AWS_REGION", "TF_VAR_db", "PGHOST", "A B"} {
			assert.False(t, IsPlain(name, value), name)
		}
	}
	for _, value := range []string{
		"", "/K7MDENG/bPxRfiCYEXAMPLEKEY", "/K7MDENGbPxRfiCY", "https://a.test", "x9Fq2LmZ", "123456789012", "a b",
		"correct-horse-battery-staple", "/usr/bin/curl -u me:made-up", "/usr/db?password=made-up", "/usr/db:me:made-up",
	} {
		assert.False(t, IsPlain("SETTING", value), value)
	}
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
