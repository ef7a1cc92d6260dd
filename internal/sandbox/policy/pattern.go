package policy

import (
	"fmt"
	"slices"
	"strings"

	"github.com/plugin-shim/plugin-shim/internal/launch/hosts"
)

// Pattern selects plugins, for --offline and for a policy's rules. With no
// slash it is a glob of file names; with one, of NAMESPACE/TYPE on the public
// registries; with two, of REGISTRY/NAMESPACE/TYPE. Letter case is ignored.
type Pattern string

// ParsePattern refuses a pattern that could never match.
func ParsePattern(text string) (Pattern, error) {
	text = string([]rune(strings.TrimSpace(text))) // a stray byte becomes U+FFFD, as it does in matching
	if strings.Count(text, "/") > 1 {
		text = strings.TrimSuffix(text, "/")
	}
	parts := strings.Split(text, "/")
	if strings.Contains(text, ",") {
		return "", fmt.Errorf(`the pattern %q has a comma: write several as ["a", "b"]`, text)
	}
	if len(parts) > 1 && !isAddress(parts) || text == "" || text == "." || text == ".." {
		return "", fmt.Errorf("the pattern %q is neither a source address, such as hashicorp/aws, nor a file name", text)
	}
	if slices.ContainsFunc(parts, func(part string) bool { return !validGlob(part) }) {
		return "", fmt.Errorf("the pattern %q is malformed", text)
	}
	return Pattern(text), nil
}

// isAddress reports whether parts could be those of a source address. Only a
// registry's name has dots.
func isAddress(parts []string) bool {
	registry, names := parts[:len(parts)-2], parts[len(parts)-2:]
	return len(registry) <= 1 &&
		!slices.ContainsFunc(registry, func(part string) bool { return strings.Trim(part, ".") == "" }) &&
		!slices.ContainsFunc(names, func(part string) bool { return part == "" || strings.ContainsAny(part, " \t{}.") })
}

// Matches reports whether the pattern selects a plugin.
func (p Pattern) Matches(plugin hosts.PluginID) bool {
	switch glob := string(p); strings.Count(glob, "/") {
	case 0:
		return matchAnyCase(glob, plugin.File) || matchAnyCase(glob, plugin.Unversioned())
	case 1:
		return plugin.Public() && matchAnyCase(glob, plugin.Source())
	default:
		return plugin.Registry != "" && matchAnyCase(glob, plugin.Registry+"/"+plugin.Namespace+"/"+plugin.Type)
	}
}

// Covers reports whether p selects every plugin that other selects. It treats
// other's wildcards as plain letters, so it may miss a case: use it for warnings.
func (p Pattern) Covers(other Pattern) bool {
	switch {
	case strings.EqualFold(string(p), string(other)):
		return true
	case strings.ContainsAny(string(p), "?[") && strings.ContainsAny(string(other), "*?["):
		return false // one letter does not cover a wildcard
	}
	parts := strings.Split(strings.ToLower(string(other)), "/")
	if len(parts) == 1 {
		return p.Matches(hosts.PluginID{File: parts[0]})
	}
	registries := hosts.PublicRegistries
	if len(parts) == 3 {
		registries, parts = parts[:1], parts[1:]
	}
	return !slices.ContainsFunc(registries, func(registry string) bool {
		file := hosts.ProviderPrefix + parts[1]
		return !p.Matches(hosts.PluginID{File: file, Registry: registry, Namespace: parts[0], Type: parts[1]})
	})
}
