package shortdir

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// These bound a sweep, however much has piled up.
const (
	maxDirectories = 32
	maxEntries     = 256 // in each
)

// Sweep cleans the private directory of this name in base, and some of the
// others there, unless they are in use. It reports whether one was. It follows
// no link below base.
func Sweep(base, name string) (live bool) { return sweep(base, name, maxDirectories) }

func sweep(base, name string, others int) (live bool) {
	at, err := unix.Open(base, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer func() { _ = unix.Close(at) }()
	parent, err := openDir(at, parentName())
	if err != nil {
		return false
	}
	defer func() { _ = parent.Close() }()

	var names []string
	if others > 0 {
		names, _ = parent.Readdirnames(others)
	}
	const firstReleaseLen = 6 // its directories had random names
	for _, name := range append(names, name) {
		if strings.HasSuffix(name, "~") {
			unlinkSocket(parent, name) // a test socket left by a killed process
		}
		if len(name) != privateNameLen && len(name) != firstReleaseLen {
			continue
		}
		dir, err := openDir(int(parent.Fd()), name)
		if err != nil {
			continue
		}
		if unix.Flock(int(dir.Fd()), unix.LOCK_EX|unix.LOCK_NB) != nil {
			live = true
		} else if stillThere(parent, dir) == nil { // else its name may be a new directory's by now
			clean(parent, dir)
		}
		_ = dir.Close()
	}
	_ = unix.Unlinkat(at, parentName(), unix.AT_REMOVEDIR)
	return live
}

// ReleaseLock is Private.Release for a process that has only the lock's descriptor.
func ReleaseLock(fd int) {
	path, _ := os.Readlink("/proc/self/fd/" + strconv.Itoa(fd))
	_ = unix.Close(fd)
	if filepath.IsAbs(path) {
		sweep(filepath.Dir(filepath.Dir(path)), filepath.Base(path), 0)
	}
}

// KeepForever puts a file into the private directory that is open as fd, so that
// no sweep removes it. It is for a process that outlives the run.
func KeepForever(fd int) {
	if marker, err := unix.Openat(fd, ".in-use", unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600); err == nil {
		_ = unix.Close(marker)
	}
}

// IsPluginSocket reports whether go-plugin or Packer gives its sockets such a name.
func IsPluginSocket(name string) bool {
	number, ok := strings.CutPrefix(strings.TrimPrefix(name, "packer-"), "plugin")
	return ok && number != "" && strings.Trim(number, "0123456789") == ""
}

// clean removes a plugin's sockets, then dir if it is empty. Anything else
// stays: a later step of the build may hold its path.
func clean(parent, dir *os.File) {
	names, _ := dir.Readdirnames(maxEntries)
	for _, name := range names {
		if IsPluginSocket(name) {
			unlinkSocket(dir, name)
		}
	}
	_ = unix.Unlinkat(int(parent.Fd()), dir.Name(), unix.AT_REMOVEDIR)
}

func unlinkSocket(dir *os.File, name string) {
	var st unix.Stat_t
	if unix.Fstatat(int(dir.Fd()), name, &st, unix.AT_SYMLINK_NOFOLLOW) == nil && st.Mode&unix.S_IFMT == unix.S_IFSOCK {
		_ = unix.Unlinkat(int(dir.Fd()), name, 0)
	}
}
