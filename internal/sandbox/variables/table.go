// Package variables knows which variables providers and programs probably read.
package variables

import (
	"cmp"
	"slices"
	"strings"

	"github.com/plugin-shim/plugin-shim/internal/launch/hosts"
)

// IsProxy reports whether clients take their proxy from key, in either letter case.
func IsProxy(key string) bool {
	return slices.Contains([]string{"HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY"}, strings.ToUpper(key))
}

// IsTLS reports whether key changes whom a client trusts, or how it speaks TLS.
func IsTLS(key string) bool {
	return slices.Contains([]string{"GODEBUG", "SSL_CERT_FILE", "SSL_CERT_DIR", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS", "GIT_SSL_CAINFO"}, key)
}

// providerVariables has the well-known providers that read more than their own prefix, or less.
var providerVariables = map[string]string{
	"archive": "", "cloudinit": "", "external": "", "http": "", "local": "", "null": "", "random": "", "time": "", "tls": "",
	"awscc": "AWS_*", "aws": "AWS_* TF_AWS_*", "datadog": "DATADOG_* DD_*", "github": "GITHUB_TOKEN GITHUB_OWNER GITHUB_BASE_URL GITHUB_APP_*",
	"azurerm": azure, "azuread": azure, "azapi": azure, "google": google, "google-beta": google,
	"kubernetes": kubernetes, "kubectl": kubernetes, "helm": kubernetes + " HELM_*", "gitlab": "GITLAB_TOKEN GITLAB_BASE_URL",
	"amazon": "AWS_*", "azure": azure, "googlecompute": google, // Packer's
	"packer": "PACKER_* CHECKPOINT_DISABLE", "terraform": "CHECKPOINT_DISABLE", // hosts that are their own plugins
}

const (
	azure      = "ARM_* AZURE_* ACTIONS_ID_TOKEN_REQUEST_*"
	google     = "GOOGLE_* GCLOUD_* CLOUDSDK_* USER_PROJECT_OVERRIDE"
	kubernetes = "KUBE_* KUBECONFIG KUBERNETES_SERVICE_*"
)

// Of returns globs of the variables that the plugin probably reads.
func Of(p hosts.Plugin) []string {
	kind := cmp.Or(p.Type, p.Stem())
	for _, prefix := range []string{hosts.ProviderPrefix, "packer-plugin-", "tflint-ruleset-"} {
		kind = strings.TrimPrefix(kind, prefix)
	}
	if globs, isKnown := providerVariables[kind]; isKnown || strings.ContainsAny(kind, "*?[") {
		return strings.Fields(globs)
	}
	return []string{strings.ToUpper(strings.ReplaceAll(kind, "-", "_")) + "_*"}
}
