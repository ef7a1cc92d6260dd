package shortdir

import (
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// These bound a sweep, however much has piled up.
const (
	maxDirectories = 32
	// In each. A directory that is never out of use collects the socket of every killed launch.
	maxEntries = 1 << 14
)

// Lock is a hold on a private directory, which stays for as long as any process
// has a copy of the descriptor.
type Lock struct {
	Path string // the real one
	FD   int
}

// Release gives up the directory and sweeps its base. The wrapper, the keeper and
// the watcher all end with this, so whichever is last cleans up.
func (l Lock) Release() {
	_ = unix.Close(l.FD)
	above, name := filepath.Split(l.Path)
	if len(name) == privateNameLen {
		Sweep(filepath.Dir(filepath.Clean(above)), name)
	} else if parent, err := openBase(above); err == nil {
		sweepOne(parent, name)
		_ = parent.Close()
	}
}

// KeepForever puts a file into the directory, so that no sweep removes it. It is
// for a process that outlives the run.
func (l Lock) KeepForever() {
	_ = unix.Mknodat(l.FD, ".in-use", unix.S_IFREG|0o600, 0)
}

// Sweep cleans the private directory of this name in base, and some of the
// others there, unless they are in use. It follows no link below base.
func Sweep(base, name string) {
	at, err := unix.Open(base, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return
	}
	defer func() { _ = unix.Close(at) }()
	parent, err := openDir(at, parentName())
	if err != nil {
		return
	}
	defer func() { _ = parent.Close() }()

	names, _ := parent.Readdirnames(maxDirectories)
	for _, name := range append(names, name) {
		if strings.HasSuffix(name, "~") {
			unlinkSocket(parent, name) // a test socket left by a killed process
		}
		if len(name) == privateNameLen {
			sweepOne(parent, name)
		}
	}
	_ = unix.Unlinkat(at, parentName(), unix.AT_REMOVEDIR)
}

// sweepOne removes a plugin's sockets, then their directory if it is empty. Anything else
// stays: a later step of the build may hold its path.
func sweepOne(parent *os.File, name string) {
	dir, err := openDir(int(parent.Fd()), name)
	if err != nil {
		return
	}
	defer func() { _ = dir.Close() }()
	if err := unix.Flock(int(dir.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		return // it is in use
	}
	if err := stillThere(parent, dir); err != nil {
		return // its name may be a new directory's by now
	}
	entries, _ := dir.Readdirnames(maxEntries)
	for _, entry := range entries {
		if IsPluginSocket(entry) {
			unlinkSocket(dir, entry)
		}
	}
	_ = unix.Unlinkat(int(parent.Fd()), name, unix.AT_REMOVEDIR)
}

// IsPluginSocket reports whether go-plugin or Packer gives its sockets such a name.
func IsPluginSocket(name string) bool {
	number, ok := strings.CutPrefix(strings.TrimPrefix(name, "packer-"), "plugin")
	return ok && number != "" && strings.Trim(number, "0123456789") == ""
}

func unlinkSocket(dir *os.File, name string) {
	var st unix.Stat_t
	if unix.Fstatat(int(dir.Fd()), name, &st, unix.AT_SYMLINK_NOFOLLOW) == nil && st.Mode&unix.S_IFMT == unix.S_IFSOCK {
		_ = unix.Unlinkat(int(dir.Fd()), name, 0)
	}
}
