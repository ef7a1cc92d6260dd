package supervisor

import (
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/sandbox/confine"
	"github.com/plugin-shim/plugin-shim/internal/sys/paths"
)

// This file sees beforehand that an open to read will be no denial. Most calls are such, and not stopping at
// their end halves their cost.
//
// A path's name does not tell: Landlock holds on to the file that a rule led to at the start, which may have been
// replaced. But once a file in a rule's directory was opened, all there can be, while that directory stays the same.

// proof is a path of fileTracer.Readable, and what it led to.
type proof struct {
	path          string
	device, inode uint64
	changed       unix.Timespec // a new directory may get an old one's number
}

// isNoDenial reports whether opening path to read will succeed, or fail as it does bare.
// If that is not known yet, it sets a.proof.
func (t *fileTracer) isNoDenial(tid int, a *attempt, path string) bool {
	mayLeaveStart := false
	if !filepath.IsAbs(path) {
		start, err := os.Readlink(startOf(tid, a.dir(a.paths[0])))
		if err != nil || !filepath.IsAbs(start) {
			return false
		}
		path, mayLeaveStart = start+"/"+path, strings.Contains(path, "..")
	}
	target, err := plainTarget(path)
	// The start may be a deleted directory, and a tmpfs that only the thread sees is mounted in /proc.
	isMissing := isOneOf(err, unix.ENOENT) && !mayLeaveStart && !strings.Contains(path, "/proc/")
	if isMissing {
		target = filepath.Clean(path)
	} else if err != nil || processFile.MatchString(target) {
		return false
	} else if target != filepath.Clean(path) && !confine.InBase(target, false) {
		return false // the link may be swapped before the kernel gets there
	}
	var innermost string
	for _, readable := range t.Readable {
		if len(readable) > len(innermost) && paths.Contains(readable, target) {
			innermost = readable
		}
	}
	if innermost == "" {
		return isMissing
	}
	var st unix.Stat_t
	if unix.Lstat(innermost, &st) != nil || st.Mode&unix.S_IFMT != unix.S_IFDIR {
		return false // it may be made or replaced before the kernel gets there
	}
	now := proof{innermost, st.Dev, st.Ino, st.Ctim}
	if t.proved[innermost] == now {
		return true
	} else if !confine.IsListable(target) {
		a.proof = now
	}
	return false
}

// plainTarget returns the real path of a file, unless the way there means something else to each process.
// It gives ENOENT only for a path without links, since a link may lead to /proc/self.
func plainTarget(path string) (string, error) {
	how := unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS}
	fd, err := unix.Openat2(unix.AT_FDCWD, path, &how)
	if err == nil {
		return filepath.Clean(path), unix.Close(fd)
	} else if !isOneOf(err, unix.ELOOP) {
		return "", err
	}
	how.Resolve = unix.RESOLVE_NO_MAGICLINKS
	if fd, err = unix.Openat2(unix.AT_FDCWD, path, &how); err != nil {
		return "", unix.ELOOP
	}
	defer func() { _ = unix.Close(fd) }()
	if name, err := nameOf(fd); err == nil {
		return name, nil
	}
	return "", unix.ELOOP
}
