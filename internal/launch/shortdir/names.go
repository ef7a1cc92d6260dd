package shortdir

import (
	"crypto/sha256"
	"encoding/base32"
	"fmt"
	"hash/fnv"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Saved plans and states hold the names in this file, so they are stored
// formats and must not change.

var uid = strconv.Itoa(os.Geteuid())

// aliasPath names the symlink to target: PLACE/plugin-shim-UID/ and the FNV-1a
// hash of the real path.
func aliasPath(place, target string) string {
	return place + "/" + aliasDirName() + "/" + Hash(target)
}

func aliasDirName() string { return "plugin-shim-" + uid }

// standInName names the directory that takes the place of an unusable one.
func standInName(unusable string) string { return standInPrefix() + Hash(unusable) }

func standInPrefix() string { return parentName() + "-tmp-" }

// Hash is 64-bit FNV-1a, as 16 hex digits.
func Hash(path string) string {
	hash := fnv.New64a()
	_, _ = hash.Write([]byte(path))
	return fmt.Sprintf("%016x", hash.Sum64())
}

// parentName names the directory that holds the private ones.
func parentName() string { return "shim-" + uid }

const privateNameLen = 16

// privateName names a plugin's private directory. The hash is a strong one, so
// that no plugin can choose a name that gives it another's directory.
func privateName(identity string) string {
	sum := sha256.Sum256([]byte(identity))
	return strings.ToLower(base32.StdEncoding.EncodeToString(sum[:])[:privateNameLen])
}

// shortName cuts a private name to fit directly in base. It has 15 letters or fewer, so that
// Packer's sockets fit, but at least 8. It is "" if even 8 don't fit.
func shortName(name, base string) string {
	size := max(8, min(privateNameLen-1, MaxLen-len(base+"/")))
	if len(base+"/")+size > MaxLenWithoutPacker {
		return ""
	}
	return name[:size]
}

// PrivateBase returns the base of dir, and the rest of its path, if it is the
// private directory of the plugin with this identity.
func PrivateBase(dir, identity string) (base, rest string, ok bool) {
	rest = "/" + parentName() + "/" + privateName(identity)
	base, ok = strings.CutSuffix(dir, rest)
	return base, rest, ok
}

// IsTmpfs reports whether dir is the name of a plugin's own tmpfs, as netns.TmpfsName gives it.
func IsTmpfs(dir string) bool { return strings.HasSuffix(dir, "/root/proc/fs/nfsd") }

// IsSubstitute reports whether shim put dir in the place of the user's TMPDIR.
func IsSubstitute(dir string) bool {
	return isAlias(dir) || isProcAlias(dir) || strings.HasPrefix(filepath.Base(dir), standInPrefix())
}

func isAlias(dir string) bool { return filepath.Base(filepath.Dir(TrimSlash(dir))) == aliasDirName() }

func isAliasOf(dir, target string) bool {
	return isAlias(dir) && filepath.Base(dir) == Hash(target)
}

func isProcAlias(dir string) bool {
	return strings.HasPrefix(dir, "/proc/") && strings.Contains(dir, "/fd/")
}

// fitsHandshake reports whether path can be part of an address. A '|' or a line break
// would end the field, and the gRPC broker sends addresses as protobuf strings,
// which must be UTF-8.
func fitsHandshake(path string) bool {
	return utf8.ValidString(path) && !strings.Contains(path, "|") && !strings.ContainsFunc(path, unicode.IsControl)
}
