// Package environ reads and edits environments held as KEY=VALUE lists.
package environ

import (
	"slices"
	"strings"
)

// The variables by which go-plugin, and Packer's copy of it, speak to a plugin.
const (
	MinPort       = "PLUGIN_MIN_PORT"
	PackerMinPort = "PACKER_PLUGIN_MIN_PORT"
	Versions      = "PLUGIN_PROTOCOL_VERSIONS"
	SocketDir     = "PLUGIN_UNIX_SOCKET_DIR"
	SocketGroup   = "PLUGIN_UNIX_SOCKET_GROUP"
)

// HelperCommand is the first argument of netns's helper, which has a plugin's
// environment but is none.
const HelperCommand = "internal-netns-1"

// Key is the name in a KEY=VALUE entry.
func Key(entry string) string {
	key, _, _ := strings.Cut(entry, "=")
	return key
}

// Get returns the last value of key, the one that os/exec would pass on.
func Get(env []string, key string) string {
	for _, entry := range slices.Backward(env) {
		if k, value, _ := strings.Cut(entry, "="); k == key {
			return value
		}
	}
	return ""
}

// Without returns a copy of env that lacks the keys.
func Without(env []string, keys ...string) []string {
	return slices.DeleteFunc(slices.Clone(env), func(entry string) bool { return slices.Contains(keys, Key(entry)) })
}

// With returns a copy of env in which the KEY=VALUE entries are set.
func With(env []string, entries ...string) []string {
	keys := make([]string, len(entries))
	for i, entry := range entries {
		keys[i] = Key(entry)
	}
	return append(Without(env, keys...), entries...)
}
