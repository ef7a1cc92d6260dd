// Package shortdir finds, proves and cleans up directories whose names are
// short enough to hold a plugin's socket.
package shortdir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/diagnose"
	"github.com/plugin-shim/plugin-shim/internal/environ"
	"github.com/plugin-shim/plugin-shim/internal/handshake"
)

// MaxLen is the longest directory name that holds any plugin's socket: a socket
// path has 107 bytes, and Packer appends the longest name.
const MaxLen = 107 - len("/packer-plugin4294967295")

// places are the short directories that most systems have, in the order that
// aliases use them. Saved plans depend on that order.
var places = []string{"/tmp", "/dev/shm", "/var/tmp"}

// Request says which directory needs a short name, and who must resolve it.
type Request struct {
	Env      []string // gives TMPDIR and XDG_RUNTIME_DIR
	Dir      string   // use this instead of TMPDIR, and nothing else
	Spare    string   // the first of the other directories to try
	Reserve  int      // bytes that the caller will append
	Lasting  bool     // the name must outlive other processes
	Isolated bool     // it must resolve in a child user namespace
	Group    bool     // it should resolve for other users
}

// Choice is how a directory came by its short name.
type Choice string

// The choices, in order of preference.
const (
	AsIs      Choice = "as it is"
	Alias     Choice = "through a symlink"
	ProcAlias Choice = "through /proc"
	Elsewhere Choice = "another directory"
)

// Name is a short name under which a socket has just been bound.
type Name struct {
	Path    string
	Choice  Choice
	Skipped []string // why each earlier choice was passed over
	held    *os.File // what a ProcAlias points at
}

// Find returns a short name for the requested directory.
func Find(req Request) (*Name, error) { return search(req, MaxLen-req.Reserve, Prove) }

// Inherit keeps the name valid after this process calls execve.
func (n *Name) Inherit() {
	if n.held != nil {
		_, _ = unix.FcntlInt(n.held.Fd(), unix.F_SETFD, 0)
	}
}

// Close lets go of a name that this process holds.
func (n *Name) Close() {
	if n.held != nil {
		_ = n.held.Close()
	}
}

// TempDir is the directory that a Go program with this environment uses.
func TempDir(env []string) string {
	if dir := environ.Get(env, "TMPDIR"); dir != "" {
		return dir
	}
	return "/tmp"
}

// Check returns why dir, as it is, does not suit a plugin's socket.
func Check(dir string) error {
	if err := checkName(trimSlash(dir), MaxLen); err != nil {
		return err
	}
	return bare(Prove(trimSlash(dir)))
}

// searcher tries names until try accepts one.
type searcher struct {
	Request
	limit   int
	try     func(dir string) error
	skipped []string
}

func search(req Request, limit int, try func(dir string) error) (*Name, error) {
	s := &searcher{Request: req, limit: limit, try: try}
	label, dir := "TMPDIR", TempDir(req.Env)
	if req.Dir != "" {
		label, dir = "--dir", req.Dir
	}
	dir = trimSlash(dir)

	// A name that fits but fails shows a fault of the directory itself, which
	// no other name for it would cure.
	fits := s.checkName(dir) == nil
	name := s.attempt(label, dir, AsIs)
	rename := func() *Name {
		if fits {
			return nil
		}
		return s.rename(label, dir)
	}
	steps := []func() *Name{rename, s.elsewhere}
	if req.Group {
		steps = []func() *Name{s.elsewhere, rename} // aliases are closed to other users
	}
	for _, step := range steps {
		if name == nil {
			name = step()
		}
	}
	if name == nil {
		return nil, &diagnose.Finding{
			Cause:  "no directory can hold a plugin's socket (" + strings.Join(s.skipped, "; ") + ")",
			Remedy: "point TMPDIR or --dir at a writable directory, or use --tmpfs",
		}
	}
	name.Skipped = s.skipped
	return name, nil
}

// rename looks for a shorter or tamer name of the same directory.
func (s *searcher) rename(label, dir string) *Name {
	target, err := Resolve(dir)
	if err == nil {
		err = unix.Access(target+"/", unix.W_OK|unix.X_OK)
	}
	if err != nil {
		s.skip("an alias of "+label, err)
		return nil
	}
	if !filepath.IsAbs(dir) && s.checkName(target) == nil {
		return s.attempt(target, target, AsIs)
	}
	for _, place := range append(places[:len(places):len(places)], s.runtimeDir()...) {
		path := aliasPath(place, target)
		if err = s.checkName(path); err == nil {
			err = link(path, target)
		}
		if err != nil {
			s.skip("a symlink in "+place, err)
			continue
		}
		return s.attempt(label+" through a symlink", path, Alias)
	}
	if s.Isolated {
		s.skip("an alias in /proc", errors.New("closed to an isolated plugin"))
		return nil
	}
	path, held, err := procAlias(target)
	if err != nil {
		s.skip("an alias in /proc", err)
		return nil
	}
	if err := s.try(path); err != nil {
		s.skip(label+" through /proc", err)
		_ = held.Close()
		return nil
	}
	return &Name{Path: path, Choice: ProcAlias, held: held}
}

func (s *searcher) elsewhere() *Name {
	if s.Dir != "" {
		return nil
	}
	if s.Spare != "" {
		req := s.Request
		req.Dir = s.Spare
		if name, err := search(req, s.limit, s.try); err == nil {
			name.Choice = Elsewhere
			return name
		}
	}
	dirs := places
	if !s.Group { // XDG_RUNTIME_DIR is closed to other users
		dirs = Others(s.Env)
	}
	for _, dir := range dirs {
		if name := s.attempt(dir, dir, Elsewhere); name != nil {
			return name
		}
	}
	return nil
}

// Others lists the directories that stand in for an unusable TMPDIR.
func Others(env []string) []string { return append(Request{Env: env}.runtimeDir(), places...) }

func (r Request) runtimeDir() []string {
	if dir := environ.Get(r.Env, "XDG_RUNTIME_DIR"); dir != "" {
		return []string{trimSlash(dir)}
	}
	return nil
}

func (s *searcher) attempt(label, dir string, choice Choice) *Name {
	err := s.checkName(dir)
	if err == nil {
		err = s.try(dir)
	}
	if err != nil {
		s.skip(label, err)
		return nil
	}
	return &Name{Path: dir, Choice: choice}
}

func (s *searcher) skip(what string, why error) {
	s.skipped = append(s.skipped, what+": "+bare(why).Error())
}

func (s *searcher) checkName(dir string) error {
	if (s.Lasting || s.Isolated) && isProcAlias(dir) {
		return errors.New("names another process's descriptor")
	}
	return checkName(dir, s.limit)
}

func checkName(dir string, limit int) error {
	switch {
	case len(dir) > limit:
		return fmt.Errorf("%d bytes long, over the limit of %d", len(dir), limit)
	case !filepath.IsAbs(dir):
		return errors.New("not an absolute path")
	case !handshake.Carries(dir):
		return errors.New("has a character that a handshake can't carry")
	}
	return nil
}

// Resolve returns the absolute path of dir, free of symlinks.
func Resolve(dir string) (string, error) {
	if !filepath.IsAbs(dir) {
		wd, err := unix.Getwd()
		if err != nil {
			return "", err
		}
		dir = wd + "/" + dir // not Join, which would misread "link/.."
	}
	return filepath.EvalSymlinks(dir)
}

func trimSlash(dir string) string {
	if trimmed := strings.TrimRight(dir, "/"); trimmed != "" {
		return trimmed
	}
	return dir
}

// bare drops the path from an error, as it may be thousands of bytes long.
func bare(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return pathErr.Err
	}
	return err
}
