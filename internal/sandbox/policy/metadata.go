package policy

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/plugin-shim/plugin-shim/internal/sys/environ"
)

// This file knows the addresses that are guarded: the machine's own, and those of the clouds' metadata services.

// metadata holds the clouds' metadata services that are not link-local.
var metadata = []string{
	"fd00:ec2::254", "fd00:ec2::23", // AWS, and its identities for pods
	"168.63.129.16",                     // Azure
	"fd20:ce::254",                      // Google
	"100.100.100.200",                   // Alibaba
	"192.0.0.192", "fd00:c1::a9fe:a9fe", // Oracle
	"fd00:a9fe:a9fe::1", "fd00:42::42", // Akamai, Scaleway
}

// IsGuarded reports whether an address is loopback, link-local or a cloud's metadata
// service. "*" does not allow such an address, and nor does a name other than localhost.
func IsGuarded(address netip.Addr) bool {
	address = address.Unmap().WithZone("")
	if nat64 := netip.MustParsePrefix("64:ff9b::/47"); nat64.Contains(address) {
		address = netip.AddrFrom4([4]byte(address.AsSlice()[12:]))
	}
	return address.IsLoopback() || address.IsUnspecified() || address.IsLinkLocalUnicast() ||
		slices.Contains(metadata, address.String())
}

// isGuardedName reports whether a name is known to have a Guarded address. It matters in a request to a proxy, where
// shim never sees the address.
func isGuardedName(name string) bool {
	host, _, _ := strings.Cut(name, ".")
	return name == "localhost" || strings.HasSuffix(name, ".localhost") || name == "metadata.goog" ||
		(host == "metadata" || host == "instance-data") && (name == host || strings.HasSuffix(name, ".internal"))
}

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
