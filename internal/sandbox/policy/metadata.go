package policy

import (
	"strings"

	"github.com/plugin-shim/plugin-shim/internal/sys/environ"
)

// MetadataVariables are those with which Google's and AWS's libraries are sent to another metadata server.
var MetadataVariables = []string{"GCE_METADATA_HOST", "AWS_EC2_METADATA_SERVICE_ENDPOINT"}

// IsMetadata reports whether a destination is a cloud's metadata server, or one that env puts in its place.
func IsMetadata(what string, env []string) bool {
	to, ok := parseEntry(what)
	if !ok {
		return false
	}
	for _, name := range MetadataVariables {
		host, _, _ := strings.Cut(strings.TrimPrefix(environ.Get(env, name), "http://"), "/")
		if (Destinations{host}).Allows(what) && host != Anywhere {
			return true
		}
	}
	if to.name != "" {
		return isGuardedName(to.name) && !strings.HasSuffix("."+to.name, ".localhost")
	}
	address := to.addresses.Addr()
	return IsGuarded(address) && !address.IsLoopback() && !address.IsUnspecified()
}
