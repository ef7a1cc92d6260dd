// Package variables knows which variables providers and programs probably read, since no tracer can see getenv.
// An audit drafts from the same tables by which a withheld variable is a denial. Start with Of and Matching.
package variables

import (
	"cmp"
	"slices"
	"strings"

	"github.com/plugin-shim/plugin-shim/internal/launch/plugins"
	"github.com/plugin-shim/plugin-shim/internal/sys/environ"
)

// In the tables, a glob is a name, or a prefix and a star.
const (
	azureLogin = "ACTIONS_ID_TOKEN_REQUEST_* SYSTEM_ACCESSTOKEN SYSTEM_OIDCREQUESTURI" // in GitHub's and Azure's jobs
	azure      = "ARM_* AZURE_* AZURESUBSCRIPTION_* " + azureLogin
	google     = "GOOGLE_* GCLOUD_* CLOUDSDK_* USER_PROJECT_OVERRIDE"
	gcloud     = "CLOUDSDK_* GOOGLE_APPLICATION_CREDENTIALS"
	inCluster  = "KUBERNETES_SERVICE_*"
)

// providers has the well-known plugins. A row leaves out the cloud credentials that a provider reads only
// for an optional way of logging in, since a draft grants all that is in the row.
var providers = map[string]string{
	"archive": "", "cloudinit": "", "external": "", "http": "", "local": "", "null": "", "random": "", "time": "",
	"tls": "",

	"aws":          "AWS_* TF_AWS_*",
	"awscc":        "AWS_*",
	"azapi":        azure,
	"azuread":      azure,
	"azuredevops":  "AZDO_* ARM_* " + azureLogin,
	"azurerm":      azure,
	"datadog":      "DATADOG_* DD_*",
	"digitalocean": "DIGITALOCEAN_* SPACES_*",
	"github":       "GITHUB_TOKEN GITHUB_OWNER GITHUB_ORGANIZATION GITHUB_BASE_URL GITHUB_APP_* GH_PATH",
	"gitlab":       "GITLAB_TOKEN GITLAB_BASE_URL GITLAB_CONFIG_FILE GITLAB_CONTEXT CI_JOB_TOKEN",
	"google":       google,
	"google-beta":  google,
	"helm":         "HELM_* KUBE_* " + inCluster,
	"kubectl":      "KUBECTL_PROVIDER_* KUBE_* KUBECONFIG " + inCluster,
	"kubernetes":   "KUBE_* " + inCluster,
	"mongodbatlas": "MONGODB_ATLAS_* MONGODB_REALM_* MCLI_*",
	"newrelic":     "NEW_RELIC_*",
	"openstack":    "OS_*",
	"postgresql":   "PG*",
	"tfe":          "TFE_* TF_CLI_CONFIG_FILE TERRAFORM_CONFIG",
	"vault":        "VAULT_* TERRAFORM_VAULT_*",

	// Packer's, and the hosts that are their own plugins.
	"amazon":        "AWS_*",
	"azure":         azure,
	"googlecompute": google,
	"packer":        "PACKER_*",
	"terraform":     "",
}

// programs has those that choose an identity or a target by their variables, and have a default without them.
var programs = map[string]string{
	"aws":                    "AWS_*",
	"aws-iam-authenticator":  "AWS_*",
	"az":                     "AZURE_*",
	"bao":                    "BAO_* VAULT_*",
	"docker":                 "DOCKER_HOST DOCKER_CONTEXT DOCKER_CONFIG DOCKER_CERT_PATH DOCKER_TLS_VERIFY",
	"doctl":                  "DIGITALOCEAN_*",
	"gcloud":                 gcloud,
	"gh":                     "GH_* GITHUB_TOKEN GITHUB_ENTERPRISE_TOKEN",
	"git":                    "GIT_DIR GIT_WORK_TREE GIT_SSH_COMMAND",
	"gke-gcloud-auth-plugin": gcloud,
	"gsutil":                 gcloud,
	"helm":                   "HELM_* KUBECONFIG " + inCluster,
	"kubectl":                "KUBECONFIG " + inCluster,
	"kubelogin":              "AAD_* " + azure,
	"mysql":                  "MYSQL_*",
	"openstack":              "OS_*",
	"pg_dump":                "PG*",
	"pg_restore":             "PG*",
	"psql":                   "PG*",
	"sops":                   "SOPS_*",
	"ssh":                    "SSH_AUTH_SOCK",
	"vault":                  "VAULT_*",
}

// Of returns globs of the variables that a plugin probably reads: its row of the table, or else its own prefix.
func Of(p plugins.Plugin) (globs []string, isInTable bool) {
	kind := cmp.Or(p.Type, p.Stem())
	for _, prefix := range []string{plugins.ProviderPrefix, "packer-plugin-", "tflint-ruleset-"} {
		kind = strings.TrimPrefix(kind, prefix)
	}
	if row, isInTable := providers[kind]; isInTable {
		return strings.Fields(row), true
	}
	prefix := strings.ToUpper(strings.ReplaceAll(kind, "-", "_"))
	if prefix == "" || strings.ContainsFunc(prefix, environ.NotInName) {
		return nil, false
	}
	return []string{prefix + "_*"}, false
}

// OfProgram returns globs of the variables that a program probably reads. It takes the name that the kernel gives
// the process: the start of the name by which the program or script was executed.
func OfProgram(processName string) []string {
	for name, row := range programs {
		if name[:min(len(name), maxProcessName)] == processName {
			return strings.Fields(row)
		}
	}
	return nil
}

// OfPrograms returns all that OfProgram may.
func OfPrograms() (globs []string) {
	for _, row := range programs {
		globs = append(globs, strings.Fields(row)...)
	}
	return slices.Compact(slices.Sorted(slices.Values(globs)))
}

// Matching returns the names that globs stand for. A star stands for no ambient name.
func Matching(globs, names []string) (matching []string) {
	for _, name := range names {
		if slices.Contains(globs, name) || matches(globs, name) && !isAmbient(name) {
			matching = append(matching, name)
		}
	}
	return matching
}

func matches(globs []string, name string) bool {
	return slices.ContainsFunc(globs, func(glob string) bool {
		prefix, hasStar := strings.CutSuffix(glob, "*")
		return name == glob || hasStar && strings.HasPrefix(name, prefix)
	})
}

// IsProxy reports whether clients take their proxy from key, in either letter case.
func IsProxy(key string) bool {
	return slices.Contains([]string{"HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY"}, strings.ToUpper(key))
}
