package denial

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/plugin-shim/plugin-shim/internal/sandbox/policy"
)

// clouds has the domains below which a name changes with the region, the account or the resource.
func clouds() []string {
	return []string{
		"amazonaws.com", "amazonaws.com.cn", "amazonaws.eu", "api.aws", "googleapis.com", "gke.goog",
		"azure.com", "azure.net", "core.windows.net", "database.windows.net", "servicebus.windows.net", "azmk8s.io",
		"azurecr.io", "azconfig.io", "azuresynapse.net", "usgovcloudapi.net", "chinacloudapi.cn",
		"aliyuncs.com", "oraclecloud.com", "digitaloceanspaces.com", "ondigitalocean.com",
		"actions.githubusercontent.com", // where a job of GitHub Actions gets its OIDC token
	}
}

// destinationEntry returns the entry of connect for a destination: a wildcard if it is a name in a cloud's
// domain, and otherwise the destination itself.
func destinationEntry(seen string) string {
	name, port := splitName(seen)
	for _, domain := range clouds() {
		if strings.HasSuffix(name, "."+domain) {
			return "*." + domain + port
		}
	}
	return seen
}

// DestinationEntries is destinationEntry for all that a plugin reached. Several names below one parent also become a
// wildcard, on each port on which more than one was seen.
func DestinationEntries(seen []string) []string {
	var entries []string
	below := map[string]int{}
	for _, one := range slices.Compact(slices.Sorted(slices.Values(seen))) {
		entries = append(entries, destinationEntry(one))
		below[siblingsOf(one)]++
	}
	for i, entry := range entries {
		if wildcard := siblingsOf(entry); wildcard != "" && below[wildcard] > 1 {
			entries[i] = wildcard
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(entries)))
}

// siblingsOf returns the wildcard for a name's parent, or "" if that is a public suffix.
func siblingsOf(seen string) string {
	name, port := splitName(seen)
	if _, parent, _ := strings.Cut(name, "."); !isPublicSuffix(parent) {
		return "*." + parent + port
	}
	return ""
}

// splitName returns the name in a destination, or "", and its port with the colon.
func splitName(seen string) (name, port string) {
	name, _, _ = strings.Cut(seen, ":")
	if _, err := netip.ParseAddr(name); err == nil || strings.ContainsAny(name, "/[@*") {
		return "", ""
	}
	return name, seen[len(name):]
}

// isPublicSuffix reports whether strangers can get a name below a domain. It knows the shape of the countries'
// suffixes, such as co.uk, and the larger hosting services. The library with the full list would link net/http.
func isPublicSuffix(domain string) bool {
	labels := strings.Split(domain, ".")
	if len(labels) < 2 {
		return true
	}
	isOfCountry := len(labels) == 2 && len(labels[1]) == 2 && (len(labels[0]) <= 3 || labels[0] == "gouv")
	return isOfCountry || slices.Contains([]string{
		"appspot.com", "azurewebsites.net", "cloudapp.net", "cloudfront.net", "cloudfunctions.net", "duckdns.org",
		"firebaseapp.com", "fly.dev", "github.io", "githubusercontent.com", "gitlab.io", "herokuapp.com", "netlify.app",
		"ngrok.io", "ngrok-free.app", "onrender.com", "pages.dev", "run.app", "a.run.app", "trafficmanager.net",
		"vercel.app", "web.app", "workers.dev",
	}, domain)
}

// MetadataChoice explains the choice that a metadata server needs, or returns "" for another destination. Providers
// ask such a server even if they have a login, so a connection does not show that one is needed.
func (p Place) MetadataChoice(seen string) string {
	if !policy.IsMetadata(seen, p.Variables) {
		return ""
	}
	return "a metadata server, which hands out the machine's credentials; if the plugin logs in another way, add " +
		PolicyLine("ignore", Glob(seen))
}

// DestinationCost says what else an entry of connect lets the plugin do, or returns "".
func DestinationCost(entry string) string {
	name, _, _ := strings.Cut(entry, ":")
	domain, isWildcard := strings.CutPrefix(name, "*.")
	switch {
	case !isWildcard:
		return ""
	case slices.Contains(clouds(), domain):
		return "reach any customer's resources there, an attacker's too"
	}
	return "reach every name below " + domain
}
