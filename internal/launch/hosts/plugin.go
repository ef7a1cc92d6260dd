package hosts

import (
	"cmp"
	"path/filepath"
	"slices"
	"strings"
)

// This file knows who a plugin is from its path.

// ProviderPrefix starts the file name of every provider.
const ProviderPrefix = "terraform-provider-"

const packerPrefix = "packer-plugin-"

// PublicRegistries are those that a source address need not name.
var PublicRegistries = []string{"registry.terraform.io", "registry.opentofu.org"}

// PluginID is who a plugin is, as far as its path tells.
type PluginID struct {
	File string // its file name
	// The parts of its source address, in lower case. They are empty unless it is
	// a provider in the layout of a mirror, a cache or .terraform.
	Registry, Namespace, Type string
}

// Identify reads a plugin's path, which for an installed provider ends with
// REGISTRY/NAMESPACE/TYPE/VERSION/OS_ARCH/FILE.
func Identify(path string) PluginID {
	p := PluginID{File: filepath.Base(path)}
	parts := strings.Split(strings.ToLower(filepath.Clean(path)), "/")
	if len(parts) < 6 || !p.IsProvider() {
		return p
	}
	parts = parts[len(parts)-6:]
	isRegistry := strings.ContainsAny(strings.Trim(parts[0], "."), ".:") || parts[0] == "localhost"
	if isRegistry && isVersion(parts[3]) && strings.Contains(parts[4], "_") {
		p.Registry, p.Namespace, p.Type = parts[0], parts[1], parts[2]
	}
	return p
}

// IsProvider reports whether it is named like a provider.
func (p PluginID) IsProvider() bool { return strings.HasPrefix(p.File, ProviderPrefix) }

// IsPackers reports whether it is named like a plugin of Packer.
func (p PluginID) IsPackers() bool { return strings.HasPrefix(p.File, packerPrefix) }

// HasUsualName reports whether it is named like a well-known host's plugin.
func (p PluginID) HasUsualName() bool {
	return p.IsProvider() || p.IsPackers() || strings.HasPrefix(p.File, "tflint-ruleset-")
}

// Public reports whether it comes from Terraform's or OpenTofu's registry.
func (p PluginID) Public() bool { return slices.Contains(PublicRegistries, p.Registry) }

// Source is its source address as people write it, or "" if it has none.
func (p PluginID) Source() string {
	switch {
	case p.Registry == "":
		return ""
	case p.Public():
		return p.Namespace + "/" + p.Type
	}
	return p.Registry + "/" + p.Namespace + "/" + p.Type
}

// Name is its source address, or else its file name.
func (p PluginID) Name() string { return cmp.Or(p.Source(), p.File) }

// Unversioned is its file name without an ending such as _v1.2.3 or _v1.2.3_x5.
func (p PluginID) Unversioned() string {
	for i := 1; i < len(p.File); i++ {
		if strings.HasPrefix(strings.ToLower(p.File[i:]), "_v") && isVersion(p.File[i+2:]) {
			return p.File[:i]
		}
	}
	return p.File
}

// Identity names it in the same way in every release of it.
func (p PluginID) Identity() string { return cmp.Or(p.Source(), p.Unversioned()) }

// As returns who p really is, given the plugin that its path resolves to. If that
// has no source address but is named for the same provider, it keeps p's address.
func (p PluginID) As(resolved PluginID) PluginID {
	if resolved.Registry == "" && resolved.Stem() == ProviderPrefix+p.Type {
		resolved.Registry, resolved.Namespace, resolved.Type = p.Registry, p.Namespace, p.Type
	}
	if resolved.Stem() == p.Stem() {
		resolved.File = p.File
	}
	return resolved
}

// Stem is its file name up to the version or any other ending.
func (p PluginID) Stem() string {
	return strings.ToLower(p.File[:strings.IndexAny(p.File+"_", "_.")])
}

// IsDescribe reports whether a command is Packer's question to a plugin, which
// answers on stdout and exits, with no handshake.
func IsDescribe(path string, args []string) bool {
	return Identify(path).IsPackers() && len(args) == 2 && args[1] == "describe"
}

// isVersion reports whether a word starts like 1.2 or v1.2.
func isVersion(word string) bool {
	word = strings.TrimPrefix(word, "v")
	return word != "" && '0' <= word[0] && word[0] <= '9'
}
