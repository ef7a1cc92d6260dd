package hosts

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// ReattachVar makes Terraform and OpenTofu use providers that are running
// already, such as one in a debugger. The host then starts no process for them.
const ReattachVar = "TF_REATTACH_PROVIDERS"

// Reattached is a provider that ReattachVar names.
type Reattached struct {
	Source           string // as it was written
	Network, Address string // where it listens
}

// ParseReattached reads the value of ReattachVar, and sorts the providers by source.
func ParseReattached(value string) (providers []Reattached, err error) {
	if value == "" {
		return nil, nil
	}
	var entries map[string]struct {
		Addr struct{ Network, String string }
	}
	if err := json.Unmarshal([]byte(value), &entries); err != nil {
		return nil, fmt.Errorf("%s is not the JSON that a provider prints: %w", ReattachVar, err)
	}
	for _, source := range slices.Sorted(maps.Keys(entries)) {
		addr := entries[source].Addr
		providers = append(providers, Reattached{Source: source, Network: addr.Network, Address: addr.String})
	}
	return providers, nil
}

// Plugins returns the providers that the source address may stand for. One
// without a registry means a different registry to Terraform and to OpenTofu.
func (r Reattached) Plugins() (meant []PluginID) {
	parts := strings.SplitN(strings.ToLower(r.Source), "/", 3)
	registries := PublicRegistries
	switch len(parts) {
	case 1:
		parts = []string{"hashicorp", parts[0]}
	case 3:
		registries, parts = []string{strings.TrimSuffix(parts[0], ":443")}, parts[1:]
	}
	for _, registry := range registries {
		plugin := PluginID{
			File: ProviderPrefix + parts[1], Registry: registry, Namespace: parts[0], Type: parts[1],
		}
		meant = append(meant, plugin)
	}
	return meant
}
