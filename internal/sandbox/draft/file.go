package draft

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/sandbox/policy"
	"github.com/plugin-shim/plugin-shim/internal/sys/proc"
)

// This file saves a draft. A whole copy is written beside the policy first, and then takes its name, so a crash
// leaves the old policy or the new one. A policy that has to stay the same file is overwritten in one call instead:
// one with a hard link or an ACL, a bind mount, and one whose owner this user can't give to the copy.

const (
	// lockTimeout is how long an audit waits for others that are adding to the same file, as under Terragrunt.
	lockTimeout = time.Minute
	// room is the space that has to be free for a draft to grow, before the host starts. A large draft has 4 KiB.
	room = 16 << 10
)

// lock keeps other audits from adding to the file meanwhile.
func lock(file string) (unlock func(), err error) {
	if resolved, _ := policy.Follow(file); resolved != file {
		return nil, fmt.Errorf("%s has become a link", file)
	}
	dir, err := os.OpenFile(filepath.Dir(file), unix.O_DIRECTORY, 0) // a plugin may have left a named pipe there
	if err != nil {
		return nil, err
	}
	locked := proc.Background(func() { _ = unix.Flock(int(dir.Fd()), unix.LOCK_EX) })
	proc.Within(lockTimeout, locked)
	if !proc.Closed(locked) {
		return nil, fmt.Errorf("another process keeps %s locked", dir.Name())
	}
	return func() { _ = dir.Close() }, nil
}

// rehearse does all that saving a longer text would, but change the file and wait for the disk.
func rehearse(file, text string) error {
	r, err := prepare(file, text+strings.Repeat("#", room), func(*os.File) error { return nil })
	r.discard()
	return err
}

func save(file, text string) error {
	r, err := prepare(file, text, (*os.File).Sync)
	defer r.discard()
	if err != nil {
		return err
	}
	if !r.inPlace {
		err = os.Rename(r.copy, file)
		if !errors.Is(err, unix.EBUSY) || r.old == nil { // EBUSY says that the file is a bind mount
			return err
		}
	}
	if _, err := r.old.WriteAt([]byte(text), 0); err != nil {
		return err
	}
	return errors.Join(r.old.Truncate(int64(len(text))), r.old.Sync())
}

// replacement is a policy's new text, ready to be put in place.
type replacement struct {
	old     *os.File // the policy, or nil if there is none yet
	copy    string   // the file with the new text
	inPlace bool     // a rename would lose something of the policy's file
}

func (r replacement) discard() {
	_ = r.old.Close()
	_ = os.Remove(r.copy)
}

// prepare writes text to a new file beside the policy, with the policy's owner and mode. The caller
// discards the result, even after an error.
func prepare(file, text string, sync func(*os.File) error) (r replacement, err error) {
	mode := os.FileMode(0o666) // less the umask
	var stat unix.Stat_t
	r.old, err = os.OpenFile(file, os.O_WRONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
	if err == nil {
		mode, err = 0o600, unix.Fstat(int(r.old.Fd()), &stat)
	}
	switch {
	case errors.Is(err, fs.ErrNotExist):
	case errors.Is(err, fs.ErrPermission), err == nil && stat.Mode&0o222 == 0: // root could write it all the same
		return r, errors.New("it is read-only")
	case err != nil:
		return r, err
	default:
		// A bind mount lies on another disk than the copy, and an overwrite must not run out of space halfway.
		err := unix.Fallocate(int(r.old.Fd()), unix.FALLOC_FL_KEEP_SIZE, 0, int64(len(text)))
		if errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) {
			return r, err
		}
	}

	name := filepath.Join(filepath.Dir(file), fmt.Sprint(".shim-audit-", rand.Uint64()))
	f, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return r, fmt.Errorf("no file can be made in its directory: %w", errors.Unwrap(err))
	}
	r.copy = name
	if r.old != nil {
		ownerErr := f.Chown(int(stat.Uid), int(stat.Gid))
		modeErr := unix.Fchmod(int(f.Fd()), stat.Mode&0o7777)
		aclSize, _ := unix.Fgetxattr(int(r.old.Fd()), "system.posix_acl_access", nil)
		r.inPlace = ownerErr != nil || modeErr != nil || aclSize > 0 || stat.Nlink > 1
	}
	_, err = f.WriteString(text)
	err = cmp.Or(err, sync(f), f.Close())
	var pathErr *fs.PathError
	if errors.As(err, &pathErr) {
		err = pathErr.Err // the copy's name means nothing to the user
	}
	return r, err
}
