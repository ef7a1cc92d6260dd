package draft

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/plugin-shim/plugin-shim/internal/sandbox/denial"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/network"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/policy"
	"github.com/plugin-shim/plugin-shim/internal/sys/environ"
)

// needs is what has to be added to one plugin's rule.
type needs struct {
	entries map[string][]string // by key
	costs   []string            // comments on what the entries give
	gaps    []string            // comments on what the rule still lacks
	choice  []string            // comments on the variables that a person has to decide
}

// summarise makes a plugin's uses few enough to review, and wide enough for the next run. rule is the one that
// they are added to. placeOf describes a working directory, of which a plugin has several under Terragrunt.
func summarise(rule policy.Rule, uses []denial.Denial, placeOf func(dir string) denial.Place) needs {
	n := needs{entries: map[string][]string{}}
	var reached []string
	files, sockets := map[string][]denial.Denial{}, map[string]string{} // by their directories, and with those
	for _, use := range uses {
		switch {
		case use.Kind == denial.Cut:
			n.gaps = append(n.gaps, "It used more than one audit can list, so this rule may lack something.")
		case use.Kind == denial.Unknown:
			n.gaps = append(n.gaps, "This rule may lack something, as "+use.What+".")
		case use.Note == denial.NeedsNoConfinement:
			n.gaps = append(n.gaps, "Left out: "+use.String()+", as "+use.Note+". If it can do without, add "+
				denial.PolicyLine("ignore", use.What)+".")
		case use.Key == "ignore":
			n.add("ignore", denial.IndexLock)
		case use.Kind == denial.Connect && filepath.IsAbs(use.What):
			sockets[use.What] = use.Dir
		case use.Kind == denial.Connect:
			if choice := placeOf(use.Dir).MetadataChoice(use.What); choice != "" {
				n.gaps = append(n.gaps, "Left out: "+use.What+" is "+choice+"; to allow it, add "+
					denial.PolicyLine("connect", use.What))
			} else {
				reached = append(reached, use.What)
			}
		case use.Kind == denial.Read, use.Kind == denial.Write:
			files[use.Dir] = append(files[use.Dir], use)
		}
	}
	n.addVariables(rule, uses)
	n.addDestinations(reached)
	withEnv := func(place denial.Place) denial.Place {
		place.Env = slices.Concat(rule.Env, n.entries["env"])
		return place
	}
	for socket, dir := range sockets {
		n.addSocket(withEnv(placeOf(dir)).SpellSocket(socket))
	}
	for dir, uses := range files {
		// To connect to a socket is also to write it, which connect allows.
		isSocket := func(use denial.Denial) bool { return sockets[use.What] != "" }
		n.addPaths(withEnv(placeOf(dir)), slices.DeleteFunc(uses, isSocket))
	}
	return n
}

func (n *needs) add(key string, entries ...string) {
	if len(entries) > 0 {
		n.entries[key] = sorted(append(n.entries[key], entries...))
	}
}

func sorted(list []string) []string { return slices.Compact(slices.Sorted(slices.Values(list))) }

func (n *needs) addCost(entry, cost string) {
	if cost != "" {
		n.costs = append(n.costs, "With "+denial.Quote(entry)+" it can "+cost+".")
	}
}

func (n *needs) addSocket(spelled string, isListable bool) {
	if isListable {
		n.add("connect", spelled)
	} else {
		n.gaps = append(n.gaps, "Left out: connect can't list "+spelled)
	}
}

func (n *needs) addDestinations(reached []string) {
	var dialled, lookedUp []string
	for _, one := range reached {
		switch _, err := policy.ParseDestination(one); {
		case err != nil:
			n.gaps = append(n.gaps, "Left out: connect can't list "+one)
		case strings.Contains(one, ":"):
			dialled = append(dialled, one)
		default:
			lookedUp = append(lookedUp, one)
		}
	}
	// A name that is listed with a port may be looked up. Listed without one, it would open every port.
	entries, listed := denial.DestinationEntries(dialled), policy.Destinations{}
	for _, entry := range entries {
		name, _, _ := strings.Cut(entry, ":")
		listed = append(listed, name)
	}
	entries = append(entries, denial.DestinationEntries(network.UnlistedName(listed, lookedUp))...)
	if slices.Contains(entries, policy.Anywhere) {
		entries = append(slices.DeleteFunc(entries, policy.Destinations{policy.Anywhere}.Allows), policy.Anywhere)
		n.addCost(policy.Anywhere, "reach the whole network. No narrower entry allows what it did")
	}
	for _, entry := range entries {
		n.add("connect", entry)
		n.addCost(entry, denial.DestinationCost(entry))
	}
}

// addPaths takes the files that a plugin used in one place.
func (n *needs) addPaths(place denial.Place, uses []denial.Denial) {
	reads, writes, isRelative := pathSet{}, pathSet{}, map[string]bool{}
	for _, use := range uses {
		key, path := place.Cover(use.Key, use.What)
		if key == denial.ReadKey {
			reads[path] = key
		} else {
			writes[path] = key
		}
		for _, dir := range append(above(path), path) {
			isRelative[dir] = isRelative[dir] || !filepath.IsAbs(use.Entry)
		}
	}
	// What is too dangerous goes first, so that it takes no narrower path with it.
	refused := pathSet{}
	for _, set := range []pathSet{reads, writes} {
		for path, key := range set {
			if place.Danger(key, path) != "" {
				refused[path] = key
				delete(set, path)
			}
		}
	}
	writes.shorten(place, denial.CreateKey)
	maps.DeleteFunc(reads, func(path, _ string) bool { return writes[path] != "" || writes.holds(path) })
	named := pathSet{}
	for path, key := range reads {
		if place.Variable(path) != "" { // it may lie elsewhere in the next run
			named[path] = key
		}
	}
	maps.DeleteFunc(reads, func(path, _ string) bool { return named[path] != "" || named.holds(path) })
	reads.shorten(place, denial.ReadKey)

	for _, set := range []pathSet{named, reads, writes} {
		for path, key := range set {
			n.addPath(place, key, path, place.Spell(path, isRelative[path]))
		}
	}
	for path, key := range refused {
		isInGitAgain := refused.holds(path) && strings.Contains(path, "/.git/")
		if !writes.holds(path) && !isInGitAgain { // a repository that it clones is its own
			line := denial.PolicyLine(key, place.Spell(path, isRelative[path]))
			n.gaps = append(n.gaps, "Left out: "+line+", which "+place.Danger(key, path)+".")
		}
	}
}

func (n *needs) addPath(place denial.Place, key, path, spelled string) {
	n.add(key, spelled)
	cost := place.Cost(key, path)
	if cost != "" && key != denial.ReadKey && path != "/dev/tty" {
		cost += ". A subdirectory is safer"
	}
	n.addCost(spelled, cost)
}

// comments returns all that a reviewer should know of the entries.
func (n needs) comments() []string {
	var secrets []string
	for key, entries := range n.entries {
		secrets = append(secrets, slices.DeleteFunc(slices.Clone(entries), func(entry string) bool {
			return !looksSecret(key, entry)
		})...)
	}
	comments := sorted(n.costs)
	if len(secrets) > 0 {
		comments = append(comments, "May be secret: "+strings.Join(sorted(secrets), ", "))
	}
	return slices.Concat(comments, sorted(n.gaps), n.choice)
}

// looksSecret reports whether an entry seems to give a secret.
func looksSecret(key, entry string) bool {
	words := []string{
		"token", "secret", "key", "credential", "pass", "id_", ".ssh", ".aws", ".azure", "kube", "gcloud", ".netrc",
		".env", ".pem", ".postgresql", ".tfstate", ".tfvars",
	}
	switch {
	case key == "env" && strings.HasSuffix(entry, "*"):
		for _, variable := range environ.Keep(os.Environ(), policy.Rule{Env: []string{entry}}.Keeps) {
			entry += " " + environ.Key(variable)
		}
	case key == "connect":
		words = []string{"docker.sock", "agent", "auth_sock"} // a socket that acts for the user
	}
	return slices.ContainsFunc(words, func(word string) bool { return strings.Contains(strings.ToLower(entry), word) })
}
