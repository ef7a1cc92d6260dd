package policy

import (
	"cmp"
	"slices"
	"strings"

	"github.com/plugin-shim/plugin-shim/internal/launch/hosts"
	"github.com/plugin-shim/plugin-shim/internal/sys/environ"
)

// This file is one of three that know variables by their names, since no tracer can see getenv: those that every plugin
// gets (base_variables.go), those that machines set (machines.go), and those that well-known providers read (here).
// Start with ReaderOf.

const (
	azure = "ARM_* AZURE_* AZURESUBSCRIPTION_* " +
		"ACTIONS_ID_TOKEN_REQUEST_* SYSTEM_ACCESSTOKEN SYSTEM_OIDCREQUESTURI" // in GitHub's and Azure's jobs
	azureIdentity = azure + " IDENTITY_ENDPOINT IDENTITY_HEADER IDENTITY_SERVER_THUMBPRINT IMDS_ENDPOINT " +
		"MSI_ENDPOINT MSI_SECRET DEFAULT_IDENTITY_CLIENT_ID"
	github = "GITHUB_TOKEN GITHUB_OWNER GITHUB_ORGANIZATION GITHUB_BASE_URL GITHUB_APP_* GITHUB_CACHE_PATH " +
		"GITHUB_LEGACY_CLIENT GITHUB_MAX_PER_PAGE GH_PATH"
	gitlab    = "GITLAB_TOKEN GITLAB_BASE_URL GITLAB_CONFIG GITLAB_CONFIG_FILE GITLAB_CONTEXT GITLAB_EARLY_AUTH_CHECK"
	google    = "GOOGLE_* GCLOUD_* CLOUDSDK_* GCE_METADATA_HOST USER_PROJECT_OVERRIDE BIGTABLE_EMULATOR_HOST"
	inCluster = "KUBERNETES_SERVICE_HOST KUBERNETES_SERVICE_PORT"
	oci       = "OCI_* TF_VAR_auth TF_VAR_config_file_profile TF_VAR_fingerprint TF_VAR_private_key " +
		"TF_VAR_private_key_password TF_VAR_private_key_path TF_VAR_region TF_VAR_tenancy_ocid TF_VAR_user_ocid " +
		"TF_VAR_token_exchange_* TF_VAR_workload_identity_token_path CLIENT_HOST_OVERRIDES TF_HOME_OVERRIDE " +
		"TF_PRESERVE_STATE_ON_404"
	postgres = "PG[A-Z]*" // not PG_CONN_STR, which is the password of Terraform's own backend
)

// providers has globs of what well-known providers read. It alone decides for them, so add a row only after reading
// the provider's source, and that of the library with which it logs in. A draft gives all that is in a row. So a row
// leaves out another service's credentials, which the provider reads only if its configuration asks for that login.
var providers = map[string]string{
	"hashicorp/archive": "", "hashicorp/cloudinit": "", "hashicorp/http": "", "hashicorp/local": "",
	"hashicorp/null": "", "hashicorp/random": "", "hashicorp/time": "", "hashicorp/tls": "",

	"azure/azapi":               azureIdentity,
	"cyrilgdn/postgresql":       postgres,
	"datadog/datadog":           "DATADOG_* DD_* TERRAFORM_MONITOR_FRAMEWORK_PROVIDER",
	"digitalocean/digitalocean": "DIGITALOCEAN_* SPACES_*",
	"gavinbunney/kubectl":       "KUBECTL_PROVIDER_* KUBE_* KUBECONFIG " + inCluster,
	"gitlabhq/gitlab":           gitlab,
	"hashicorp/aws":             "AWS_* TF_AWS_*",
	"hashicorp/awscc":           "AWS_*",
	"hashicorp/azuread":         azure,
	"hashicorp/azurerm":         azure,
	"hashicorp/google":          google,
	"hashicorp/google-beta":     google,
	"hashicorp/helm":            "HELM_* KUBE_* DOCKER_CONFIG " + inCluster,
	"hashicorp/kubernetes":      "KUBE_* TF_X_KUBERNETES_MANIFEST_RESOURCE " + inCluster,
	"hashicorp/tfe":             "TFE_* TFC_AGENT_VERSION TF_CLI_CONFIG_FILE TERRAFORM_CONFIG",
	"hashicorp/vault":           "VAULT_* TERRAFORM_VAULT_*",
	"integrations/github":       github,
	"microsoft/azuredevops":     "AZDO_* " + azureIdentity,
	"mongodb/mongodbatlas":      "MONGODB_ATLAS_* MONGODB_REALM_* MCLI_*",
	"newrelic/newrelic":         "NEW_RELIC_*",
	"oracle/oci":                oci,

	"terraform-provider-openstack/openstack": "OS_*",
}

// Reader is what shim knows of the variables that a plugin reads.
type Reader struct {
	Own     []string // globs: its row, or else its own prefix
	InTable bool     // it reads no others
}

// ReaderOf looks a plugin up in the table. Another author's provider of the same name is not in it.
func ReaderOf(p hosts.PluginID) Reader {
	kind := cmp.Or(p.Type, p.Stem())
	for _, prefix := range []string{hosts.ProviderPrefix, "packer-plugin-", "tflint-ruleset-"} {
		kind = strings.TrimPrefix(kind, prefix)
	}
	for source, row := range providers {
		// The registries also serve many providers under their own namespaces.
		namespace, name, _ := strings.Cut(source, "/")
		if p.IsProvider() && name == kind && slices.Contains([]string{namespace, "hashicorp", "opentofu", ""}, p.Namespace) {
			return Reader{Own: strings.Fields(row), InTable: true}
		}
	}
	prefix := strings.ToUpper(strings.ReplaceAll(kind, "-", "_"))
	if prefix == "" || kind == "external" || strings.ContainsFunc(prefix, environ.NotInName) {
		return Reader{} // external only runs programs
	}
	return Reader{Own: []string{prefix + "_*"}}
}

// Owns reports whether a name is in the reader's row, or has its prefix. In a row, a glob stands for nothing of a
// machine's family: AWS_* is not for AWS_PAGER.
func (r Reader) Owns(name string, inFamily func(string) bool) bool {
	return slices.Contains(r.Own, name) || matches(r.Own, name) && (!r.InTable || !inFamily(name))
}
