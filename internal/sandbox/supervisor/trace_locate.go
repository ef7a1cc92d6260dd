package supervisor

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/sys/paths"
	"github.com/plugin-shim/plugin-shim/internal/sys/proc"
)

// This file finds the files that a thread names. An error here is always the tracer's own failure.

// file is a path that a thread has named.
type file struct {
	asked    string // absolute
	relative bool
	view     string // by which the tracer finds it
	real     string // "" unless it is there
	presence presence
}

// presence is what a path leads to.
type presence int

const (
	missing presence = iota
	there
	// Landlock has no say: the user can't reach it anyway, or it is a pipe or the like.
	beyondLandlock
)

func locate(tid int, dir int32, path string) (f file, err error) {
	f.asked, f.view = filepath.Clean(path), proc.View(tid, path)
	if !filepath.IsAbs(path) {
		start := startOf(tid, dir)
		name, err := os.Readlink(start)
		if err != nil {
			return f, err
		}
		f.asked, f.relative = filepath.Join(name, path), dir == unix.AT_FDCWD
		f.view = strings.TrimSuffix(start+"/"+path, "/")
	}
	f.real, f.presence, err = resolve(f.view)
	return f, err
}

// startOf returns the link in /proc to where a thread's relative path starts.
func startOf(tid int, dir int32) string {
	if dir == unix.AT_FDCWD {
		return proc.Dir(tid) + "/cwd"
	}
	return proc.Dir(tid) + "/fd/" + strconv.Itoa(int(dir))
}

// resolve has the kernel resolve a path, which may lead through the links in /proc.
func resolve(path string) (string, presence, error) {
	fd, err := unix.Open(path, unix.O_PATH|unix.O_CLOEXEC, 0)
	switch {
	case isOneOf(err, unix.ENOENT, unix.ENOTDIR):
		return "", missing, nil
	case isOneOf(err, unix.EACCES, unix.EPERM):
		return "", beyondLandlock, nil
	case err != nil:
		return "", missing, err
	}
	defer func() { _ = unix.Close(fd) }()
	name, err := nameOf(fd)
	if err != nil {
		return "", missing, err
	}
	// That is how the kernel marks a file that has lost its name, but a name may end so too.
	former, isMarked := strings.CutSuffix(name, " (deleted)")
	switch {
	case isMarked && paths.SameFile(name, path):
	case !filepath.IsAbs(name), isMarked && strings.HasPrefix(name, "/memfd:"):
		return "", beyondLandlock, nil
	default:
		name = former
	}
	return name, there, nil
}

func nameOf(fd int) (string, error) { return os.Readlink(pinned(fd)) }

func isOneOf(err error, errnos ...unix.Errno) bool {
	var errno unix.Errno
	return errors.As(err, &errno) && slices.Contains(errnos, errno)
}

// notFound is the failure to find a file that the kernel has found. It is gone since, or a link leads through
// /proc/self. Files in /proc itself come and go, and are no denials.
func (f file) notFound() error {
	if dir := filepath.Dir(f.asked); paths.Contains("/proc", dir) && !strings.Contains(dir+"/", "/cwd/") &&
		!strings.Contains(dir+"/", "/root/") {
		return nil
	}
	return fmt.Errorf("%s %w", f.asked, errGone)
}

var errGone = errors.New("is gone, or leads through a link to /proc/self")
