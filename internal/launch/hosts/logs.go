package hosts

import (
	"cmp"
	"slices"
	"strings"

	"github.com/plugin-shim/plugin-shim/internal/sys/environ"
)

// sdkLevels are the variables of the SDKs' loggers. Each is needed, because
// terraform-plugin-log skips the work only for a subsystem whose own is set.
var sdkLevels = []string{
	"TF_LOG_SDK", "TF_LOG_SDK_PROTO", "TF_LOG_SDK_FRAMEWORK", "TF_LOG_SDK_HELPER_SCHEMA", "TF_LOG_SDK_MUX",
}

// KeptLogLevel returns the lowest level of a provider's log that a Terraform or
// OpenTofu with this environment keeps, or "" if it may keep everything.
//
// The hosts ignore letter case but not spaces, and take JSON and any invalid
// value for trace. TF_LOG_CORE and TF_LOG_PATH don't change a provider's level.
func KeptLogLevel(env []string) string {
	level := strings.ToLower(cmp.Or(environ.Get(env, "TF_LOG_PROVIDER"), environ.Get(env, "TF_LOG")))
	switch {
	case environ.Get(env, TerraformCookie) == "":
		return ""
	case environ.Get(env, "TF_TEMP_LOG_PATH") != "": // that file gets every level
		return ""
	case level == "":
		return "off"
	case !strings.Contains(environ.Get(env, Versions), "6"): // older hosts read the variables differently
		return ""
	case slices.Contains([]string{"debug", "info", "warn", "error", "off"}, level):
		return level
	}
	return ""
}

// LogLevels returns the entries that make a provider log at level, leaving
// alone what env already sets.
func LogLevels(p PluginID, level string, env []string) (entries []string) {
	if level == "" || !p.IsProvider() {
		return nil
	}
	kind := cmp.Or(p.Type, strings.TrimPrefix(p.Unversioned(), ProviderPrefix))
	keys := []string{"TF_LOG_PROVIDER_" + strings.ToUpper(strings.NewReplacer("-", "_", "=", "_").Replace(kind))}
	if environ.Get(env, sdkLevels[0]) == "" { // if it is set, the subsystems follow it
		keys = append(keys, sdkLevels...)
	}
	for _, key := range keys {
		if environ.Get(env, key) == "" {
			entries = append(entries, key+"="+level)
		}
	}
	return entries
}
