package shortdir

import (
	"errors"
	"math/rand/v2"
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/sock"
)

// Private is one plugin's own directory, BASE/shim-UID/RANDOM. It is locked
// while it lives, which keeps Sweep and systemd-tmpfiles away.
//
// The directories share a parent so that a sweep never has to list BASE. The
// last one to go removes the parent.
type Private struct {
	Path string
	Base *Name

	parent, dir *os.File
	name        string
}

const randomLen = 6

func parentName() string { return "shim-" + strconv.Itoa(os.Geteuid()) }

// Make returns a fresh directory whose name is at most MaxLen long.
func Make(req Request) (*Private, error) {
	var p *Private
	base, err := search(req, MaxLen-len("//")-len(parentName())-randomLen, func(dir string) (err error) {
		p, err = makeIn(dir)
		return err
	})
	if err != nil {
		return nil, err
	}
	p.Base = base
	return p, nil
}

// Prove binds a socket in dir, and leaves nothing there.
func Prove(dir string) error {
	// Within a private directory's parent, the socket can be swept even if this
	// process is killed. But a plugin needs no more than the bind.
	p, err := makeIn(dir)
	if err == nil {
		p.Remove()
		return nil
	}
	if bindErr := bindOnce(dir + "/.shim-" + randomName()); !errors.Is(bindErr, err) {
		return bindErr
	}
	return err // the same fault, which is not one of sockets
}

// errSwept says that a sweep took a directory before it was locked.
var errSwept = errors.New("new directories keep disappearing")

func makeIn(base string) (p *Private, err error) {
	for range 100 {
		if p, err = tryMakeIn(base); !errors.Is(err, errSwept) {
			break
		}
	}
	return p, err
}

func tryMakeIn(base string) (*Private, error) {
	parentPath := base + "/" + parentName()
	parent, err := openOwn(parentPath)
	if errors.Is(err, unix.ENOENT) && unix.Access(base, unix.W_OK) == nil {
		return nil, errSwept
	} else if err != nil {
		return nil, err
	}
	p := &Private{parent: parent, name: randomName()}
	p.Path = parentPath + "/" + p.name
	if err = unix.Mkdirat(int(parent.Fd()), p.name, 0o700); err == nil {
		if err = p.lock(); err == nil {
			err = bindOnce(p.Path + "~")
		}
	}
	if err != nil {
		p.Remove()
		if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.EEXIST) || errors.Is(err, unix.EWOULDBLOCK) {
			err = errSwept
		}
		return nil, err
	}
	return p, nil
}

func (p *Private) lock() error {
	dir, err := openDir(int(p.parent.Fd()), p.name)
	if err != nil {
		_ = unix.Unlinkat(int(p.parent.Fd()), p.name, unix.AT_REMOVEDIR)
		return err
	}
	// Where locks don't work at all, a sweep gets none either, and keeps away.
	if err = unix.Flock(int(dir.Fd()), unix.LOCK_SH|unix.LOCK_NB); errors.Is(err, unix.EWOULDBLOCK) {
		_ = dir.Close()
		return err
	}
	p.dir = dir
	var st unix.Stat_t
	return unix.Fstatat(int(p.parent.Fd()), p.name, &st, unix.AT_SYMLINK_NOFOLLOW)
}

// Admit lets the members of group reach the sockets in the directory.
func (p *Private) Admit(group int) error {
	return errors.Join(p.dir.Chown(-1, group), p.dir.Chmod(0o710), p.parent.Chmod(0o711))
}

// Remove deletes the plugin's sockets, and the directory if that empties it.
func (p *Private) Remove() {
	if p.dir != nil {
		clean(p.parent, p.dir)
		_ = p.dir.Close()
	}
	_ = unix.Rmdir(p.parent.Name())
	_ = p.parent.Close()
	if p.Base != nil {
		p.Base.Close()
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

func randomName() string {
	const alphabet = "0123456789abcdefghijklmnopqrstuvwxyz"
	name := make([]byte, randomLen)
	for i := range name {
		name[i] = alphabet[rand.IntN(len(alphabet))]
	}
	return string(name)
}
