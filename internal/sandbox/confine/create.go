package confine

import (
	"errors"
	"fmt"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// Create makes a directory and its parents. It follows no link, which a plugin
// could have left there.
func Create(dir string) error {
	fd, err := makeAndOpen(dir)
	if errors.Is(err, unix.ELOOP) {
		return fmt.Errorf("the policy's path %s leads through a link", dir)
	} else if err != nil {
		return fmt.Errorf("%s can't be created: %w", dir, err)
	}
	return unix.Close(fd)
}

func makeAndOpen(dir string) (int, error) {
	how := &unix.OpenHow{Flags: unix.O_PATH | unix.O_DIRECTORY | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS}
	if fd, err := unix.Openat2(unix.AT_FDCWD, dir, how); !errors.Is(err, unix.ENOENT) || dir == filepath.Dir(dir) {
		return fd, err
	}
	parent, err := makeAndOpen(filepath.Dir(dir))
	if err != nil {
		return -1, err
	}
	defer func() { _ = unix.Close(parent) }()
	name := filepath.Base(dir)
	if err := unix.Mkdirat(parent, name, 0o777); err != nil && !errors.Is(err, unix.EEXIST) {
		return -1, err
	}
	var st unix.Stat_t
	if unix.Fstatat(parent, name, &st, unix.AT_SYMLINK_NOFOLLOW) == nil && st.Mode&0o700 != 0o700 { // as under umask 177
		_ = unix.Fchmodat(parent, name, st.Mode&0o7777|0o700, 0)
	}
	return unix.Openat2(parent, name, how)
}
