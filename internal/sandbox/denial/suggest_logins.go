package denial

import (
	"maps"
	"slices"

	"github.com/plugin-shim/plugin-shim/internal/launch/hosts"
)

// logins has the places in which providers look, unasked, for their own profiles and credentials. A test
// environment often has none of these files, and production does.
var logins = map[string][]string{
	"hashicorp/aws":         {"~/.aws"},
	"hashicorp/awscc":       {"~/.aws"},
	"hashicorp/azuread":     {"~/.azure"},
	"hashicorp/azurerm":     {"~/.azure"},
	"hashicorp/google":      {"~/.config/gcloud"},
	"hashicorp/google-beta": {"~/.config/gcloud"},
	"hashicorp/helm":        {"~/.kube"},
	"hashicorp/kubernetes":  {"~/.kube"},
	"hashicorp/oci":         {"~/.oci"},
	"oracle/oci":            {"~/.oci"},
	"hashicorp/vault":       {"~/.vault", "~/.vault-token"},
	"cyrilgdn/postgresql":   {"~/.pgpass", "~/.postgresql"},
	"hashicorp/postgresql":  {"~/.pgpass", "~/.postgresql"},
}

// Logins returns the entries of read for a plugin's own profiles and credentials.
func Logins(plugin hosts.PluginID) []string { return logins[plugin.Source()] }

func allLogins() []string { return slices.Concat(slices.Collect(maps.Values(logins))...) }
