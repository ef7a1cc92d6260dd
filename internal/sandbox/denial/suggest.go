package denial

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/plugin-shim/plugin-shim/internal/sandbox/policy"
	"github.com/plugin-shim/plugin-shim/internal/sys/paths"
)

// This file turns what a plugin used in one run into an entry of a rule that also holds in the next: in another
// checkout, at another depth, and with other names. An audit's draft and a denial's hint both come from here.
//
// Start with Place.Cover, which chooses a path, and Place.Spell, which writes it. destinationEntry does both for the
// network.

// The keys of a rule that take paths.
const (
	ReadKey   = "read"
	WriteKey  = "write"
	CreateKey = "create"
)

// Place is where a plugin runs. Its paths, and those that its methods take, are absolute and free of links.
type Place struct {
	Dir, Home string
	policy.Anchors
	// Outputs are the directories in which the policy's plugins make files. They may be relative to Dir.
	Outputs []string
	// Env is the rule's. Of several variables that name one path, one that it gives is preferred.
	Env []string
}

// Cover returns the entry that allows a use of path, and the like of it in the next run. The key that it takes is
// Read, Write for a file that is changed in place, or Create for a directory that is made or whose files are.
func (p Place) Cover(key, path string) (newKey, newPath string) {
	switch dir := filepath.Dir(path); {
	case p.Variable(path) != "":
		return key, path
	case key == ReadKey:
		if wider := p.widenRead(path); !p.holdsHome(wider) {
			path = wider
		}
	case key == WriteKey && p.InProject(dir) && !p.IsBroad(WriteKey, dir):
		key, path = CreateKey, dir // another checkout may lack both
	}
	nameable := p.Nameable(path)
	if nameable != path && key == WriteKey {
		key = CreateKey
	}
	path = nameable
	if key == CreateKey && (p.isOnTheWay(path) || p.holdsHome(path) || filepath.Dir(path) == "/") {
		key = WriteKey // it is always there
	}
	return key, path
}

func (p Place) widenRead(path string) string {
	if git := gitDirOf(path); git != "" {
		// A git that reads its index goes on to read each file that has changed.
		if tree := filepath.Dir(git); (path == git+"/index" || IsFile(git)) && !p.holdsHome(tree) {
			return tree
		}
		return git
	}
	if installation := p.installationOf(path); installation != "" {
		return installation
	}
	for _, dir := range slices.Concat(p.Outputs, allLogins()) {
		dir = paths.InDir(p.Dir, strings.Replace(dir, "~/", p.Home+"/", 1))
		if paths.Contains(dir, path) && !p.IsBroad(ReadKey, dir) {
			return dir
		}
	}
	if !IsFile(path) || !p.isSource(path) {
		return path
	}
	// A directory on the way to this unit, such as live/test, has another name for the next unit.
	dir := filepath.Dir(path)
	if p.isOnTheWay(dir) && dir != p.Dir && dir != p.unit() && paths.Contains(p.Repo, dir) {
		return p.Repo
	} else if holdsSecrets(dir) {
		return path
	}
	return dir
}

// isSource reports whether a file came with the configuration: git tracks it, or a host has fetched it in a module.
func (p Place) isSource(file string) bool {
	if strings.Contains(file, "/.terraform/") {
		return strings.Contains(file, "/.terraform/modules/")
	}
	return p.inCache(file) || isTracked(p.Repo, file)
}

// IsFile reports whether path is there, and is no directory or device.
func IsFile(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular()
}

func (p Place) unit() string { return p.UnitOf(p.Dir).Dir }

// inCache reports whether a path lies in Terragrunt's copies of the unit.
func (p Place) inCache(path string) bool { return paths.Contains(p.UnitOf(p.Dir).Cache, path) }

// isOnTheWay reports whether a directory is, or holds, the plugin's working directory or its unit.
func (p Place) isOnTheWay(dir string) bool {
	return paths.Contains(dir, p.Dir) || paths.Contains(dir, p.unit())
}

// InProject reports whether a path lies in the plugin's own directory, or in the checkout.
func (p Place) InProject(path string) bool { return p.inUnit(path) || paths.Contains(p.Repo, path) }

func (p Place) inUnit(path string) bool {
	unit := p.unit()
	isHomeInside := paths.Contains(unit, p.Home) && (paths.Contains(p.Home, path) || p.holdsHome(path))
	return p.inCache(path) || unit != "/" && paths.Contains(unit, path) && !isHomeInside
}

func (p Place) holdsHome(dir string) bool { return dir == "/" || paths.Contains(dir, p.Home) }

// IsBroad reports whether a directory holds so much that no list of its files is shortened to it.
func (p Place) IsBroad(key, dir string) bool {
	return p.holdsProject(key, dir) || p.IsShared(dir) || filepath.Dir(dir) == "/"
}

func (p Place) holdsProject(key, dir string) bool {
	return p.isOnTheWay(dir) || key != ReadKey && policy.HoldsConfiguration(dir)
}

// IsShared reports whether a directory has the files of many programs, or secrets that may be anyone's.
func (p Place) IsShared(dir string) bool {
	shared := []string{
		"~/.cache", "~/.config", "~/.gnupg", "~/.local", "~/.local/share", "~/.ssh", "~/.terraform.d",
		"~/Desktop", "~/Documents", "~/Downloads", "/dev", "/dev/shm", "/etc", "/etc/ssh", "/etc/ssl", "/home", "/media",
		"/mnt", "/opt", "/run", "/srv", "/tmp", "/usr", "/usr/local", "/var", "/var/lib", "/var/log", "/var/tmp",
	}
	return p.holdsHome(dir) || slices.Contains(shared, paths.Abbreviate(dir, p.Home, "~")) || holdsSecrets(dir) ||
		filepath.Base(dir) == ".terraform" || filepath.Dir(dir) == "/run/user"
}

func holdsSecrets(dir string) bool {
	name := strings.TrimPrefix(strings.ToLower(filepath.Base(dir)), ".")
	return slices.Contains([]string{"secret", "secrets", "credentials", "creds", "private", "keys", "tokens"}, name)
}

// Danger says why an entry is never suggested, or returns "".
func (p Place) Danger(key, path string) string {
	switch {
	case p.holdsHome(path):
		return "would give it all your files"
	case path == "/etc":
		return "would give it the machine's private keys and passwords"
	case path == "/etc/shadow": // which perl reads whenever root looks up a user
		return "would give it the machine's passwords"
	case key != ReadKey && p.opensGit(path):
		return "would let it plant a hook in .git, which git runs unconfined"
	}
	return ""
}

// Cost says what else a wide entry lets the plugin do, or returns "".
func (p Place) Cost(key, path string) string {
	verb := "change"
	if key == ReadKey {
		verb = "read"
	}
	switch {
	case path == "/dev/tty":
		return "read what you type, and on some kernels type commands into your shell"
	case path == p.Repo:
		return verb + " the whole checkout, with any state and secrets in it"
	case p.holdsProject(key, path):
		return verb + " the configuration, and any state and providers there"
	case filepath.Base(path) == ".git":
		return verb + " the repository's history, and any token in its settings"
	case p.IsShared(path) && !IsFile(path):
		return verb + " the files of other programs"
	}
	return ""
}
