package shortdir

import (
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/sys/paths"
	"github.com/plugin-shim/plugin-shim/internal/sys/sock"
)

// Private is a plugin's own directory, BASE/shim-UID/NAME. Every launch of that
// plugin gets the same one. It is locked while it is in use, which keeps Sweep
// and systemd-tmpfiles away.
//
// The directories share a parent so that a sweep never has to list BASE. The
// last one to go removes the parent. Where no BASE is short enough for that, the
// directory is BASE/NAME, with NAME cut to fit.
type Private struct {
	Path string
	Base *Name
	Name string
	Lock Lock
}

// Make returns the directory of the plugin with this identity, under a name of
// at most MaxLen bytes.
func Make(req Request, identity string) (*Private, error) {
	p := &Private{Name: privateName(identity)}
	s := searcher{Request: req, limit: MaxLen - len("//") - len(parentName()) - privateNameLen, try: p.makeIn}
	var err error
	p.Base, err = s.search()
	if err == nil {
		return p, nil
	}
	// Try a shorter name, directly in TMPDIR. A plugin that is not isolated can use TMPDIR itself.
	base := req.Wanted()
	p.Name, p.Base = shortName(p.Name, base), &Name{Path: base, Choice: AsIs}
	if !req.Isolated || p.Name == "" || checkName(base, MaxLenWithoutPacker) != nil {
		return nil, err
	}
	if shortErr := p.makeIn(base); shortErr != nil {
		return nil, err
	}
	return p, nil
}

// prove binds a socket in dir, and leaves nothing there.
func prove(dir string) error {
	// Below the parent of private directories, the test socket is swept even if
	// this process is killed. But a plugin needs no more than the bind.
	err := retry(func() error {
		parent, err := openParent(dir)
		if err != nil {
			return err
		}
		defer func() { _, _ = unix.Rmdir(parent.Name()), parent.Close() }()
		return asSwept(bindOnce(parent.Name() + "/" + testSocketName()))
	})
	if err == nil {
		return nil
	}
	if bindErr := bindOnce(dir + "/." + testSocketName()); !errors.Is(bindErr, err) {
		return bindErr
	}
	return err // both failed alike, so the fault is not that of the bind
}

// errSwept says that a sweep took a directory before it was locked.
var errSwept = errors.New("new directories keep disappearing")

func retry(attempt func() error) error {
	err := attempt()
	for i := range 100 {
		if !errors.Is(err, errSwept) {
			break
		}
		time.Sleep(time.Duration(i) * 200 * time.Microsecond) // the sweep may be waiting for a processor
		err = attempt()
	}
	return err
}

func asSwept(err error) error {
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.EWOULDBLOCK) {
		return errSwept
	}
	return err
}

func openParent(base string) (*os.File, error) {
	parent, err := openOwn(base + "/" + parentName())
	if errors.Is(err, unix.ENOENT) && unix.Access(base, unix.W_OK) == nil {
		return nil, errSwept
	}
	return parent, err
}

// openBase does not wait for a named pipe that has taken the directory's place.
func openBase(base string) (*os.File, error) { return os.OpenFile(base, unix.O_DIRECTORY, 0) }

func (p *Private) makeIn(base string) error {
	return retry(func() error {
		open := openParent
		if len(p.Name) < privateNameLen {
			open = openBase
		}
		parent, err := open(base)
		if err != nil {
			return err
		}
		defer func() { _ = parent.Close() }()
		err = bindOnce(parent.Name() + "/" + testSocketName())
		if err == nil {
			err = p.lock(parent)
		}
		if err != nil {
			Sweep(base, p.Name)
		}
		p.Path = parent.Name() + "/" + p.Name
		return asSwept(err)
	})
}

func (p *Private) lock(parent *os.File) error {
	if err := unix.Mkdirat(int(parent.Fd()), p.Name, 0o700); err != nil && !errors.Is(err, unix.EEXIST) {
		return err
	}
	repair(int(parent.Fd()), p.Name, 0o022)
	dir, err := openDir(int(parent.Fd()), p.Name)
	if err != nil {
		return err
	}
	defer func() { _ = dir.Close() }()
	// Where locks don't work at all, a sweep gets none either, and keeps away.
	if err := unix.Flock(int(dir.Fd()), unix.LOCK_SH|unix.LOCK_NB); errors.Is(err, unix.EWOULDBLOCK) {
		return err
	}
	if err := stillThere(parent, dir); err != nil {
		return err
	}
	realParent, _ := paths.RealPath(parent.Name()) // an alias may end before the lock does
	p.Lock.Path = filepath.Join(realParent, p.Name)
	p.Lock.FD, err = unix.FcntlInt(dir.Fd(), unix.F_DUPFD_CLOEXEC, 3)
	return err
}

// stillThere checks that no sweep removed dir between its opening and its lock.
func stillThere(parent, dir *os.File) error {
	var named, opened unix.Stat_t
	err := errors.Join(unix.Fstatat(int(parent.Fd()), dir.Name(), &named, unix.AT_SYMLINK_NOFOLLOW),
		unix.Fstat(int(dir.Fd()), &opened))
	if err == nil && named.Ino != opened.Ino {
		return errSwept
	}
	return err
}

// Restore makes the directory again if something has deleted it, or the link
// that leads to it, and reports whether it has a new Lock.
func (p *Private) Restore() bool {
	if unix.Access(p.Path, unix.F_OK) == nil {
		return false
	}
	if p.Base.target != "" {
		_ = link(p.Base.Path, p.Base.target)
	}
	again := Private{Name: p.Name}
	if err := again.makeIn(p.Base.Path); err != nil {
		return false
	}
	_ = unix.Close(p.Lock.FD)
	p.Lock = again.Lock
	return true
}

// Admit lets the members of group reach the sockets in the directory.
func (p *Private) Admit(group int) error {
	err := errors.Join(unix.Fchown(p.Lock.FD, -1, group), unix.Fchmod(p.Lock.FD, 0o710))
	if len(p.Name) < privateNameLen {
		return err // its parent is the user's own
	}
	return errors.Join(err, unix.Fchmodat(p.Lock.FD, "..", 0o711, 0))
}

// Release gives up the directory. If nobody else uses it, its sockets are
// deleted, and then the directory itself if that empties it.
func (p *Private) Release() {
	p.Lock.Release()
	p.Base.Close()
}

// repair gives a directory of this user's its owner's permissions back, and takes
// the unwanted ones away. A umask or a plugin's chmod must not stop later runs.
func repair(at int, name string, unwanted uint32) {
	var st unix.Stat_t
	err := unix.Fstatat(at, name, &st, unix.AT_SYMLINK_NOFOLLOW)
	mode := st.Mode&0o7777&^unwanted | 0o700
	if err == nil && st.Mode&unix.S_IFMT == unix.S_IFDIR && int(st.Uid) == os.Geteuid() && mode != st.Mode&0o7777 {
		_ = unix.Fchmodat(at, name, mode, 0)
	}
}

func bindOnce(path string) error {
	fd, err := sock.Listen(path, 0)
	if err != nil {
		return err
	}
	_ = unix.Unlink(path)
	return unix.Close(fd)
}

// testSocketName returns six random characters and a tilde.
func testSocketName() string {
	const smallest = 36 * 36 * 36 * 36 * 36
	return strconv.FormatInt(smallest+rand.Int64N(35*smallest), 36) + "~"
}
