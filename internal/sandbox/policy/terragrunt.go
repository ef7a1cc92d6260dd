package policy

import (
	"crypto/sha1"
	"encoding/base64"
	"os"
	"path/filepath"
	"strings"
	"sync"
)

// Terragrunt runs the host in a copy of a unit, at DOWNLOADS/UNIT/SOURCE, where the last two are hashes. DOWNLOADS is
// the unit's own TerragruntCache, unless TG_DOWNLOAD_DIR, a flag or download_dir names another directory. This file
// finds the way back from a copy to its unit.

// TerragruntCache is where, within a unit, Terragrunt usually keeps its copies.
const TerragruntCache = "/.terragrunt-cache/"

// Unit is the Terragrunt unit for which a plugin runs. Without Terragrunt, it is the plugin's working directory.
type Unit struct {
	Dir   string
	Cache string // the directory with Terragrunt's copies of it, or ""
}

// UnitHash returns the name that Terragrunt gives to the directory with a unit's copies. It returns "" in Go's
// FIPS-only mode, which forbids SHA-1, and in which Terragrunt does not run either.
func UnitHash(unit string) string {
	hash := sha1.New()
	if _, err := hash.Write([]byte(unit)); err != nil { // sha1.Sum would panic
		return ""
	}
	return base64.RawURLEncoding.EncodeToString(hash.Sum(nil))
}

// cacheOf returns the part of dir that ends with the first of two hashes, or "".
func cacheOf(dir string) string {
	size := base64.RawURLEncoding.EncodedLen(sha1.Size)
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if cache := filepath.Dir(dir); len(filepath.Base(dir)) == size && len(filepath.Base(cache)) == size {
			return cache
		}
	}
	return ""
}

// units has the result of each search, by the directory in which shim started and the cache.
var units sync.Map

// UnitOf returns the unit of a plugin that runs in dir.
func (a Anchors) UnitOf(dir string) Unit {
	if unit, _, found := strings.Cut(dir, TerragruntCache); found {
		return Unit{Dir: unit, Cache: filepath.Clean(unit + TerragruntCache)}
	}
	cache := cacheOf(dir)
	if cache == "" {
		return Unit{Dir: dir}
	}
	search, _ := units.LoadOrStore([2]string{a.Start, cache}, sync.OnceValue(func() string {
		if unit := a.findUnit(a.Start, filepath.Base(cache)); unit != "" {
			return unit
		}
		return a.findUnit(a.Repo, filepath.Base(cache))
	}))
	if unit := search.(func() string)(); unit != "" {
		return Unit{Dir: unit, Cache: cache}
	}
	return Unit{Dir: dir}
}

// findUnit returns the directory at or below top that has a hash, or "". Like Terragrunt, it passes over hidden
// directories other than a stack's.
func (a Anchors) findUnit(top, hash string) string {
	for queue := []string{top}; top != "" && len(queue) > 0; queue = queue[1:] {
		dir := queue[0]
		way, _ := filepath.Rel(a.Start, dir)
		if UnitHash(dir) == hash || UnitHash(filepath.Join(a.StartAsTyped, way)) == hash {
			return dir
		}
		entries, _ := os.ReadDir(dir)
		for _, entry := range entries {
			if entry.IsDir() && (entry.Name()[0] != '.' || entry.Name() == ".terragrunt-stack") {
				queue = append(queue, filepath.Join(dir, entry.Name()))
			}
		}
	}
	return ""
}
