package shortdir

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
)

// link makes path a symlink to target, in a directory that only this user can
// change.
func link(path, target string) error {
	dir, err := openOwn(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer func() { _ = dir.Close() }()
	name := filepath.Base(path)
	err = unix.Symlinkat(target, int(dir.Fd()), name)
	if err == nil {
		prune(dir)
		return nil
	}
	buf := make([]byte, len(target)+1)
	if n, readErr := unix.Readlinkat(int(dir.Fd()), name, buf); readErr != nil {
		return err
	} else if string(buf[:n]) != target {
		return errors.New("its name is taken")
	}
	// A link's time is that of its last use, for prune and for temp cleaners.
	_ = unix.UtimesNanoAt(int(dir.Fd()), name, nil, unix.AT_SYMLINK_NOFOLLOW)
	return nil
}

const (
	pruneAge   = 30 * 24 * time.Hour
	pruneBatch = 256 // links that one launch looks at
)

// prune removes links that are both dangling and old. A dangling link that is
// recent may belong to a sandbox, or a build directory that will be restored.
func prune(dir *os.File) {
	names, _ := dir.Readdirnames(pruneBatch)
	for _, name := range names {
		path := dir.Name() + "/" + name
		info, err := os.Lstat(path)
		if err != nil || info.Mode()&os.ModeSymlink == 0 || time.Since(info.ModTime()) < pruneAge {
			continue
		}
		if _, err := os.Stat(path); errors.Is(err, os.ErrNotExist) {
			_ = unix.Unlinkat(int(dir.Fd()), name, 0)
		}
	}
}

// procAlias names target by a descriptor of this process.
func procAlias(target string) (*Name, error) {
	// Under another pid namespace's /proc, getpid would name another process.
	pid, err := os.Readlink("/proc/self")
	if err != nil {
		return nil, fmt.Errorf("/proc/self: %w", bare(err))
	}
	fd, err := unix.Open(target, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	// A script that inherits the descriptor may reuse the low numbers.
	high, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 100)
	if err == nil {
		_ = unix.Close(fd)
		fd = high
	}
	held := os.NewFile(uintptr(fd), target)
	path := fmt.Sprintf("/proc/%s/fd/%d", pid, fd)
	want, _ := held.Stat()
	if got, err := os.Stat(path); err != nil || !os.SameFile(got, want) {
		_ = held.Close()
		return nil, fmt.Errorf("%s does not lead to the directory", path)
	}
	return &Name{Path: path, Choice: ProcAlias, held: held}, nil
}

// UserDir names this user's directory in a shared one, such as /tmp.
func UserDir(place string) string { return filepath.Join(place, aliasDirName()) }

// MakeOwn makes a directory and its parents, and fails unless this user alone can write to it.
func MakeOwn(path string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	dir, err := openOwn(path)
	if err != nil {
		return err
	}
	return dir.Close()
}

// openOwn makes or opens a directory that belongs to this user, and that nobody else
// can write to.
func openOwn(path string) (*os.File, error) {
	mkdirErr := unix.Mkdir(path, 0o700)
	if mkdirErr != nil && !errors.Is(mkdirErr, unix.EEXIST) {
		return nil, mkdirErr
	}
	dir, err := openDir(unix.AT_FDCWD, path)
	if err != nil && mkdirErr == nil {
		_ = unix.Rmdir(path) // this file system does not keep owners or modes
	}
	return dir, err
}

var errNotOwn = errors.New("is not this user's alone")

// openDir opens a directory of this user's, and follows no link to it.
func openDir(at int, name string) (*os.File, error) {
	repair(at, name, 0)
	fd, err := unix.Openat(at, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP) {
		return nil, fmt.Errorf("%s is not a directory", filepath.Base(name))
	} else if err != nil {
		return nil, err
	}
	var st unix.Stat_t
	if err := unix.Fstat(fd, &st); err != nil || int(st.Uid) != os.Geteuid() || st.Mode&0o022 != 0 {
		_ = unix.Close(fd)
		return nil, fmt.Errorf("%s %w", filepath.Base(name), errNotOwn)
	}
	return os.NewFile(uintptr(fd), name), nil
}
