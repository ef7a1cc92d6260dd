package denial

import (
	"bytes"
	"encoding/binary"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/plugin-shim/plugin-shim/internal/sys/paths"
)

// IndexLock is the entry of ignore that keeps git from refreshing its index, which it does well without.
const IndexLock = "*/.git/*index.lock"

// isIndex reports whether git writes a file when it refreshes its index, as git status and git describe do.
func isIndex(file string) bool {
	return gitDirOf(file) != "" && strings.TrimSuffix(filepath.Base(file), ".lock") == "index"
}

// gitDirOf returns the .git that path is or lies in, or "".
func gitDirOf(path string) string {
	if tree, _, found := strings.Cut(path+"/", "/.git/"); found {
		return tree + "/.git"
	}
	return ""
}

// opensGit reports whether path is part of a .git, has one, or holds that of a repository in which the plugin runs.
func (p Place) opensGit(path string) bool {
	hasGit := func(dir string) bool { _, err := os.Lstat(dir + "/.git"); return err == nil }
	for dir := p.unit(); dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if paths.Contains(path, dir) && hasGit(dir) {
			return true
		}
	}
	return gitDirOf(path) != "" || hasGit(path)
}

// isTracked reports whether git tracks a file. It searches the index and does not run git, which would
// obey the repository's settings. An index that abbreviates its names (version 4) shows no file as tracked.
func isTracked(repo, file string) bool {
	name, inRepo := strings.CutPrefix(file, repo+"/")
	if repo == "" || !inRepo {
		return false
	}
	// An entry ends with the length of its name, the name, and a zero byte.
	ending := append(binary.BigEndian.AppendUint16(nil, uint16(len(name))), name+"\x00"...)
	return bytes.Contains(indexOf(repo), ending)
}

// maxGitFile bounds how much of git's index is kept in memory. That is enough for about 300,000 files.
const maxGitFile = 32 << 20

// indexes has the content of each index that was read, by its work tree.
var indexes sync.Map

func indexOf(repo string) []byte {
	if index, isKnown := indexes.Load(repo); isKnown {
		return index.([]byte)
	}
	git := repo + "/.git"
	if text, err := paths.ReadStart(git, maxGitFile); err == nil { // a submodule, or one of several work trees
		git = paths.InDir(repo, strings.TrimSpace(strings.TrimPrefix(string(text), "gitdir:")))
	}
	index, _ := paths.ReadStart(git+"/index", maxGitFile)
	indexes.Store(repo, index)
	return index
}
