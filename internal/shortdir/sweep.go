package shortdir

import (
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// Sweep cleans the private directories in base whose owners were killed, and
// reports whether it saw one that is in use. It follows no link below base.
func Sweep(base string) (live bool) {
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

	names, _ := parent.Readdirnames(0)
	for _, name := range names {
		if len(name) == randomLen+1 && name[randomLen] == '~' {
			unlinkSocket(parent, name) // a proof that was cut short
		}
		if len(name) != randomLen {
			continue
		}
		dir, err := openDir(int(parent.Fd()), name)
		if err != nil {
			continue
		}
		if unix.Flock(int(dir.Fd()), unix.LOCK_EX|unix.LOCK_NB) == nil {
			clean(parent, dir)
		} else {
			live = true
		}
		_ = dir.Close()
	}
	_ = unix.Unlinkat(at, parentName(), unix.AT_REMOVEDIR)
	return live
}

// IsPluginSocket reports whether go-plugin or Packer gives its sockets such a name.
func IsPluginSocket(name string) bool {
	number, ok := strings.CutPrefix(strings.TrimPrefix(name, "packer-"), "plugin")
	return ok && number != "" && strings.Trim(number, "0123456789") == ""
}

// clean removes a plugin's sockets, then dir if it is empty. Anything else
// stays: a later step of the build may hold its path.
func clean(parent, dir *os.File) {
	for {
		names, err := dir.Readdirnames(1024)
		for _, name := range names {
			if IsPluginSocket(name) {
				unlinkSocket(dir, name)
			}
		}
		if err != nil {
			break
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
