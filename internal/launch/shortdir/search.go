// Package shortdir finds, proves and cleans up directories whose names are
// short enough to hold a plugin's socket. Start with Find, which gives TMPDIR a
// short name, and Make, which gives one plugin a directory of its own.
package shortdir

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/sys/finding"
	"github.com/plugin-shim/plugin-shim/internal/sys/paths"
)

// MaxLen is the longest directory name that holds any plugin's socket: a socket
// path has 107 bytes, and Packer appends the longest name.
const MaxLen = 107 - len("/packer-plugin4294967295")

// MaxLenWithoutPacker is the same for every other host's plugins.
const MaxLenWithoutPacker = 107 - len("/plugin4294967295")

// places are the short directories that most systems have, in the order that
// aliases use them. Saved plans depend on that order.
var places = []string{"/tmp", "/dev/shm", "/var/tmp"}

// Request says which directory needs a short name, and who must resolve it.
type Request struct {
	TmpDir string // the variable's value
	// RunTmpDir is the real path of the run's TMPDIR. It stands in for a missing
	// TmpDir, and lets an alias of it be made again.
	RunTmpDir  string
	RuntimeDir string // XDG_RUNTIME_DIR
	Dir        string // use this instead of TMPDIR, and nothing else
	Spare      string // the first of the other directories to try
	Reserve    int    // bytes that the caller will append
	Lasting    bool   // the name must outlive other processes
	Isolated   bool   // it must resolve in a child user namespace
	Group      bool   // it should resolve for other users
}

// FromEnv returns a Request for this process's own TMPDIR.
func FromEnv() Request {
	return Request{TmpDir: os.Getenv("TMPDIR"), RuntimeDir: os.Getenv("XDG_RUNTIME_DIR")}
}

// Wanted is the directory in which the data belongs.
func (r Request) Wanted() string {
	if r.Dir == "" && r.RunTmpDir != "" && isAliasOf(r.TmpDir, r.RunTmpDir) {
		return r.RunTmpDir
	}
	return TrimSlash(cmp.Or(r.Dir, r.TmpDir, r.RunTmpDir, "/tmp"))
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
	Path     string
	Choice   Choice
	Skipped  []string // why each earlier choice was passed over
	held     *os.File // what a ProcAlias points at; otherwise nil
	target   string   // what an Alias points at
	obstacle error    // why the wanted directory can't be used, if the choice is Elsewhere
}

// Find returns a short name for the requested directory. If that is unusable, it
// is a directory of shim's own, never one that others use too: scripts end with
// rm -rf "$TMPDIR".
func Find(req Request) (*Name, error) {
	s := searcher{Request: req, limit: MaxLen - req.Reserve, try: prove, standIn: standInName(req.Wanted())}
	return s.search()
}

// Value is what to set TMPDIR to. A link gets a final slash, so that
// rm -rf "$TMPDIR" removes the files and not just the link.
func (n *Name) Value() string {
	if isAlias(n.Path) || isProcAlias(n.Path) {
		return n.Path + "/"
	}
	return n.Path
}

// Moved returns a warning if temp data will not be where it was meant to go.
func (n *Name) Moved() error {
	if n.Choice != Elsewhere {
		return nil
	}
	return &finding.Finding{
		Cause:  fmt.Sprintf("temp files go to %s instead (TMPDIR: %s)", n.Path, n.obstacle),
		Remedy: "to keep them there, point TMPDIR at " + remedyFor(n.obstacle),
	}
}

// remedyFor describes a directory that lacks the obstacle.
func remedyFor(obstacle error) string {
	var call *os.SyscallError
	isBadName, isCall := errors.As(obstacle, new(badName)), errors.As(obstacle, &call)
	switch {
	case isBadName:
		return "a directory with a short, plain, absolute name"
	case errors.Is(obstacle, errNotOwn):
		return "a directory of your own, on a file system that keeps owners and modes"
	case errors.Is(obstacle, unix.ENOSPC), errors.Is(obstacle, unix.EDQUOT):
		return "a file system with free space"
	case isCall && call.Syscall == "bind" && (errors.Is(call, unix.EPERM) || errors.Is(call, unix.EOPNOTSUPP)):
		return "a file system that can hold sockets"
	}
	return "a writable directory"
}

// Inherit keeps the name valid after this process calls execve.
func (n *Name) Inherit() { _, _ = unix.FcntlInt(n.held.Fd(), unix.F_SETFD, 0) }

// Close lets go of a name that this process holds.
func (n *Name) Close() { _ = n.held.Close() }

// Check returns why dir, as it is, does not suit a plugin's socket.
func Check(dir string, limit int) error {
	if err := checkName(TrimSlash(dir), limit); err != nil {
		return err
	}
	return bare(prove(TrimSlash(dir)))
}

// searcher tries names until try accepts one.
type searcher struct {
	Request
	limit   int
	try     func(dir string) error
	standIn string // the directory to make in another place; "" if try makes its own
	skipped []string
	// obstacle is why the wanted directory can't be used. That is its name only if no other name can be made for it.
	obstacle error
}

// search goes through the choices in the order of docs/tmpdir.md.
func (s *searcher) search() (*Name, error) {
	choices := []func() *Name{s.asIs, s.alias, s.inSpare, s.elsewhere}
	if s.Dir != "" {
		choices = []func() *Name{s.asIs, s.alias}
	} else if s.Group { // aliases are closed to other users
		choices = []func() *Name{s.asIs, s.inSpare, s.elsewhere, s.alias}
	}
	for _, choice := range choices {
		if name := choice(); name != nil {
			name.Skipped = s.skipped
			if name.Choice == Elsewhere {
				name.obstacle = s.obstacle
			}
			return name, nil
		}
	}
	return nil, &finding.Finding{
		Kind:   finding.ErrNoTempDir,
		Cause:  "no directory can hold a plugin's socket (" + strings.Join(s.skipped, "; ") + ")",
		Remedy: "point TMPDIR or --dir at a writable directory, or use --tmpfs",
	}
}

// label is what messages call the wanted directory.
func (s *searcher) label() string {
	if s.Dir != "" {
		return "--dir"
	}
	return "TMPDIR"
}

func (s *searcher) asIs() *Name { return s.attempt(s.label(), &Name{Path: s.Wanted(), Choice: AsIs}) }

// alias tries the first other name of the wanted directory that can be made.
func (s *searcher) alias() *Name {
	dir := s.Wanted()
	if s.checkName(dir) == nil {
		return nil // the name is fine, so the fault lies in the directory
	}
	target, err := paths.RealPath(dir)
	if err == nil {
		err = unix.Access(target+"/", unix.W_OK|unix.X_OK)
	}
	if err != nil {
		s.obstacle = bare(err)
		return s.skip("an alias of "+s.label(), err)
	}
	if !filepath.IsAbs(dir) && s.checkName(target) == nil {
		return s.attempt(target, &Name{Path: target, Choice: AsIs})
	}
	for _, place := range slices.Concat(places, s.runtimeDir()) {
		path := aliasPath(place, target)
		err := s.checkName(path)
		if err == nil {
			err = link(path, target)
		}
		if err == nil {
			return s.attempt(s.label()+" through a symlink", &Name{Path: path, Choice: Alias, target: target})
		}
		s.skip("a symlink in "+place, err)
	}
	if s.Isolated {
		return s.skip("an alias in /proc", errors.New("closed to an isolated plugin"))
	}
	name, err := procAlias(target)
	if err != nil {
		return s.skip("an alias in /proc", err)
	}
	return s.attempt(s.label()+" through /proc", name)
}

// inSpare searches again in the spare directory, which may need an alias itself.
func (s *searcher) inSpare() *Name {
	if s.Spare == "" {
		return nil
	}
	spare := *s
	spare.Dir, _ = s.makeStandIn(s.Spare) // after a failure, the search fails too
	name, _ := spare.search()
	if name != nil {
		name.Choice = Elsewhere
	}
	return name
}

func (s *searcher) elsewhere() *Name {
	others := append(s.runtimeDir(), places...)
	if s.Group { // XDG_RUNTIME_DIR is closed to other users
		others = places
	}
	for _, place := range others {
		var dir string
		err := s.checkName(filepath.Join(place, s.standIn))
		if err == nil {
			dir, err = s.makeStandIn(place)
		}
		if err != nil {
			s.skip(place, err)
			continue
		}
		if name := s.attempt(place, &Name{Path: dir, Choice: Elsewhere}); name != nil {
			return name
		}
	}
	return nil
}

// makeStandIn returns the directory to use in place, and makes it if try won't.
func (s *searcher) makeStandIn(place string) (string, error) {
	if s.standIn == "" {
		return place, nil
	}
	path := place + "/" + s.standIn
	dir, err := openOwn(path)
	if err != nil {
		return path, err
	}
	if s.Group {
		_ = dir.Chmod(0o711)
	}
	return path, dir.Close()
}

func (r Request) runtimeDir() []string {
	if r.RuntimeDir != "" {
		return []string{TrimSlash(r.RuntimeDir)}
	}
	return nil
}

// attempt returns name if it is usable. Otherwise it records why not.
func (s *searcher) attempt(label string, name *Name) *Name {
	var err error
	if name.held == nil { // an alias in /proc that this process has just made needs no check
		err = s.checkName(name.Path)
	}
	if err == nil {
		err = s.try(name.Path)
	}
	if err != nil {
		if name.Choice != Elsewhere {
			s.obstacle = bare(err)
		}
		name.Close()
		return s.skip(label, err)
	}
	return name
}

// skip records why a choice is passed over, and returns no name.
func (s *searcher) skip(what string, why error) *Name {
	s.skipped = append(s.skipped, what+": "+bare(why).Error())
	return nil
}

func (s *searcher) checkName(dir string) error {
	if (s.Lasting || s.Isolated) && isProcAlias(dir) {
		return badName("names another process's descriptor")
	}
	return checkName(dir, s.limit)
}

// badName is a fault in a directory's name, which another name for the same directory may cure.
type badName string

func (b badName) Error() string { return string(b) }

func checkName(dir string, limit int) error {
	switch {
	case len(dir) > limit:
		return badName(fmt.Sprintf("%d bytes long, over the limit of %d", len(dir), limit))
	case !filepath.IsAbs(dir):
		return badName("not an absolute path")
	case !fitsHandshake(dir):
		return badName("has a character that a handshake can't carry")
	}
	return nil
}

// TrimSlash removes the slashes that end a name other than the root.
func TrimSlash(dir string) string {
	if trimmed := strings.TrimRight(dir, "/"); trimmed != "" {
		return trimmed
	}
	return dir
}

// bare drops the path from an error, as it may be thousands of bytes long.
func bare(err error) error {
	var pathErr *fs.PathError
	if errors.As(err, &pathErr) {
		return pathErr.Err
	}
	return err
}
