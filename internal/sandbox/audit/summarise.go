package audit

import (
	"cmp"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/plugin-shim/plugin-shim/internal/sandbox/denial"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/network/destination"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/policy"
	"github.com/plugin-shim/plugin-shim/internal/sys/environ"
	"github.com/plugin-shim/plugin-shim/internal/sys/paths"
)

// needs is what has to be added to one plugin's rule.
type needs struct {
	entries  map[string][]string // by key
	comments []string
}

// summarise makes a plugin's uses few enough to review.
func summarise(uses []denial.Denial) needs {
	n, home := needs{entries: map[string][]string{}}, realHome()
	reads, writes := newPathSet(home), newPathSet(home)
	isFile, isDialled := map[string]bool{}, map[string]bool{}
	for _, use := range uses {
		isDialled[use.What] = isDialled[use.What] || use.Kind == denial.Connect
	}
	for _, use := range uses {
		path := expressible(use.Entry)
		_, malformed := destination.Parse(use.Entry)
		switch {
		case use.Kind == denial.Cut:
			n.comment("It used more than one audit can list, so this rule may lack something.")
		case use.Kind == denial.Unknown:
			n.comment("This rule may lack something, as " + use.What + ".")
		case use.Kind == denial.Connect && (malformed != nil || path != use.Entry && use.Entry != destination.Anywhere):
			n.comment("Left out: connect can't list " + use.Entry)
		case use.Kind == denial.Variable, use.Kind == denial.Connect:
			n.entries[use.Key] = append(n.entries[use.Key], use.Entry)
		case isDialled[use.What]: // a socket, which connect allows
		case paths.Contains(paths.InDir(use.Dir, path), cmp.Or(home, "/")):
			n.comment("Left out: " + use.Key + " = [" + quote(paths.Abbreviate(paths.InDir(use.Dir, path), home, "~")) + "], which would give it all your files.")
		case use.Kind == denial.Read:
			reads.add(use.Dir, path, func(string) bool { return false })
		case use.Key == "write" && !filepath.IsAbs(path) && !isTop(filepath.Dir(path)):
			writes.add(use.Dir, filepath.Dir(path), policy.HoldsConfiguration) // another checkout may lack the file
		default:
			writes.add(use.Dir, path, policy.HoldsConfiguration)
			isFile[path] = use.Key == "write"
		}
	}
	for _, path := range writes.shorten(false) {
		key := "create" // another checkout may lack the directory
		if isFile[path] || isTop(path) {
			key = "write"
		}
		n.entries[key] = append(n.entries[key], path)
		n.warnIfBroad(writes, path, "change")
		maps.DeleteFunc(reads.paths, func(read, dir string) bool { return paths.Covers([]string{path}, dir, paths.InDir(dir, read)) })
	}
	for _, path := range reads.shorten(true) {
		n.entries["read"] = append(n.entries["read"], path)
		n.warnIfBroad(reads, path, "read")
	}
	if all := n.entries["connect"]; slices.Contains(all, destination.Anywhere) {
		n.entries["connect"] = append(slices.DeleteFunc(all, destination.List{destination.Anywhere}.Allows), destination.Anywhere)
		n.comment(`It looked up a name without the proxy, which only "*" allows.`)
	}
	n.spellEntries()
	return n
}

func (n *needs) comment(text string) { n.comments = append(n.comments, text) }

func (n *needs) warnIfBroad(set pathSet, path, verb string) {
	if spelled := quote(spell(path, nil)); set.holdsProject[path] {
		n.comment("With " + spelled + " it can " + verb + " the configuration, and any state and providers there. A subdirectory is safer.")
	} else if set.isBroad(path) {
		n.comment("With " + spelled + " it can " + verb + " the files of other programs.")
	}
}

// spellEntries gives the entries their final form, and comments on those that look like secrets.
func (n *needs) spellEntries() {
	var secrets []string
	for key, list := range n.entries {
		for i, entry := range list {
			list[i] = spell(entry, n.entries["env"])
			if looksSecret(key, list[i]) {
				secrets = append(secrets, list[i])
			}
		}
		n.entries[key] = slices.Compact(slices.Sorted(slices.Values(list)))
	}
	if len(secrets) > 0 {
		n.comment("May be secret: " + strings.Join(slices.Compact(slices.Sorted(slices.Values(secrets))), ", "))
	}
}

// looksSecret reports whether an entry seems to give a secret.
func looksSecret(key, entry string) bool {
	if key == "env" {
		for _, variable := range environ.Keep(os.Environ(), policy.Rule{Env: []string{entry}}.Keeps) {
			entry += " " + environ.Key(variable)
		}
	}
	words := []string{"token", "secret", "key", "credential", "passw", "id_", ".ssh", ".aws", ".azure", ".kube", "gcloud", ".netrc", ".env", ".pem", ".tfstate", ".tfvars"}
	if key == "connect" {
		words = []string{"169.254.", "docker.sock", "agent"} // a metadata service, or a socket that acts for the user
	}
	return slices.ContainsFunc(words, func(word string) bool { return strings.Contains(strings.ToLower(entry), word) })
}

// expressible returns the path, or the nearest directory above it that a policy can name.
func expressible(path string) string {
	for strings.ContainsAny(path, "*$") || !utf8.ValidString(path) || strings.TrimSpace(path) != path {
		path = filepath.Dir(path)
	}
	return path
}
