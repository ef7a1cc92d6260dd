package supervisor

import (
	"crypto/rand"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/sandbox/denial"
	"github.com/plugin-shim/plugin-shim/internal/sys/paths"
	"github.com/plugin-shim/plugin-shim/internal/sys/proc"
	"github.com/plugin-shim/plugin-shim/internal/sys/sock"
)

// Landlock allows the files that a rule's paths led to at the launch. In this file the tracer stands in for a thread,
// and makes a call that Landlock has refused because a listed path was made or replaced since.
//
// The tracer is not confined, and the plugin can change its memory, descriptors and links at any time. So:
//
//   - What the tracer has read from the thread only picks a path, which is absolute and clean. ListsPath judges that
//     path as text, and the kernel then finds it from the tracer's root, following no link.
//   - Only regular files and directories are opened, and none in /proc, where the tracer may see more than the plugin.
//   - A listed path never becomes a link, which a later run would take for the user's own.

// errDeclined leaves a call refused.
var errDeclined = errors.New("the tracer does not make this call")

// standIn makes a thread's call. fd is -1 unless that opens a file. An errno is the call's own result.
func (t *fileTracer) standIn(th *thread) (fd int, err error) {
	a := &th.attempt
	if len(a.uses) == 0 || len(a.uses) != len(a.paths) || !t.listsAll(a.uses) {
		return -1, errDeclined
	}
	status := th.read("status")
	umask, _ := strconv.ParseUint(proc.WordAfter(status, "\nUmask:"), 8, 32)
	has, _ := strconv.ParseUint(proc.WordAfter(status, "\nCapEff:"), 16, 64)
	const overrides = 1 << unix.CAP_DAC_OVERRIDE
	if status == "" || proc.PermittedCapabilities()&^proc.Capabilities(has)&overrides != 0 {
		return -1, errDeclined // it has given up root's power over files
	}
	defer unix.Umask(unix.Umask(int(umask)))

	var entries []entry
	defer func() {
		for _, e := range entries {
			sock.Close(e.dir)
		}
	}()
	for _, u := range a.uses {
		e, err := t.find(u.Use)
		if err != nil {
			return -1, err
		}
		entries = append(entries, e)
	}
	if a.opensFile() || a.action == truncates {
		return entries[0].open(a)
	}
	return -1, change(a, entries)
}

func (t *fileTracer) listsAll(uses []use) bool {
	return !slices.ContainsFunc(uses, func(u use) bool { return !t.plugin.ListsPath(u.Use) })
}

// entry is a name in a directory that the tracer holds.
type entry struct {
	dir      int
	name     string
	mayWrite bool
	isTop    bool // a rule lists it in write, but not its directory
}

func (t *fileTracer) find(u denial.Use) (e entry, err error) {
	parent := u
	parent.What = filepath.Dir(u.What)
	e = entry{name: filepath.Base(u.What), mayWrite: u.Kind == denial.Write}
	e.isTop = e.mayWrite && !t.plugin.ListsPath(parent)
	if u.What == "/" || paths.Contains("/proc", u.What) || !filepath.IsAbs(u.What) || filepath.Clean(u.What) != u.What {
		return e, errDeclined
	}
	how := unix.OpenHow{Flags: unix.O_PATH | unix.O_DIRECTORY | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS}
	if e.dir, err = unix.Openat2(unix.AT_FDCWD, parent.What, &how); isOneOf(err, unix.ELOOP, unix.EACCES) {
		return e, errDeclined
	}
	return e, err
}

// pin returns a descriptor that stays with the entry's file, whatever becomes of its name.
func (e entry) pin() (fd int, err error) {
	if fd, err = unix.Openat(e.dir, e.name, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0); err != nil {
		return -1, err
	}
	var fs unix.Statfs_t
	if !isPlain(fd, "") || unix.Fstatfs(fd, &fs) != nil || fs.Type == unix.PROC_SUPER_MAGIC {
		sock.Close(fd)
		return -1, errDeclined
	}
	return fd, nil
}

// isPlain reports whether a name in a directory, or with "" the descriptor itself, is a regular file, a directory,
// or missing.
func isPlain(fd int, name string) bool {
	var st unix.Stat_t
	if err := unix.Fstatat(fd, name, &st, unix.AT_SYMLINK_NOFOLLOW|unix.AT_EMPTY_PATH); err != nil {
		return isOneOf(err, unix.ENOENT)
	}
	return st.Mode&unix.S_IFMT == unix.S_IFREG || st.Mode&unix.S_IFMT == unix.S_IFDIR
}

func pinned(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }

// open also does the work of truncate, which returns no descriptor.
func (e entry) open(a *attempt) (fd int, err error) {
	flags, mode := int(a.how.Flags)|unix.O_CLOEXEC, uint32(a.how.Mode)
	switch {
	case a.how.Resolve&unix.RESOLVE_IN_ROOT != 0, !e.mayWrite && !readsOnly(a.how.Flags&^unix.O_CREAT):
		return -1, errDeclined
	case e.mayWrite && flags&unix.O_CREAT != 0:
		fd, err = unix.Openat(e.dir, e.name, flags|unix.O_EXCL, mode)
		if !isOneOf(err, unix.EEXIST) || flags&unix.O_EXCL != 0 {
			return fd, err
		}
	}
	file, err := e.pin()
	if err != nil {
		return -1, err
	}
	defer sock.Close(file)
	if a.action == truncates {
		return -1, unix.Truncate(pinned(file), int64(a.next(0)))
	}
	// Without O_NONBLOCK, a lease on the file would hold up the tracer.
	if fd, err = unix.Open(pinned(file), flags&^(unix.O_CREAT|unix.O_NOFOLLOW)|unix.O_NONBLOCK, mode); err == nil {
		_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETFL, flags)
	}
	return fd, err
}

// change makes a call that alters directories. The last entry is the one that it makes or removes.
func change(a *attempt, entries []entry) error {
	from, to := entries[0], entries[len(entries)-1]
	if slices.ContainsFunc(entries, func(e entry) bool { return !e.mayWrite || e.isTop && !isPlain(e.dir, e.name) }) {
		return errDeclined // write lets a plugin use a socket or a device, but not take it away
	}
	switch a.action {
	case makesDir:
		return unix.Mkdirat(to.dir, to.name, uint32(a.next(0)))
	case removesFile:
		return unix.Unlinkat(to.dir, to.name, 0)
	case removesDir:
		return unix.Unlinkat(to.dir, to.name, unix.AT_REMOVEDIR)
	case removes:
		return unix.Unlinkat(to.dir, to.name, int(int32(a.next(0))))
	case renames:
		return rename(from, to, 0)
	case renamesHow:
		return rename(from, to, uint(uint32(a.next(0))))
	case links:
		file, err := from.pin()
		if err != nil {
			return err
		}
		defer sock.Close(file)
		return unix.Linkat(unix.AT_FDCWD, pinned(file), to.dir, to.name, unix.AT_SYMLINK_FOLLOW)
	case makesSymlink:
		if target, err := a.path(0); !to.isTop && err == nil {
			return unix.Symlinkat(target, to.dir, to.name)
		}
	case makesNode:
		if mode := uint32(a.next(0)); !to.isTop && mode&unix.S_IFMT == unix.S_IFIFO {
			return unix.Mknodat(to.dir, to.name, mode, 0)
		}
	}
	return errDeclined
}

func rename(from, to entry, flags uint) error {
	switch {
	case flags&^unix.RENAME_NOREPLACE != 0, to.isTop && !isPlain(from.dir, from.name):
		return errDeclined
	case !to.isTop:
		return unix.Renameat2(from.dir, from.name, to.dir, to.name, flags)
	}
	// The plugin may have put a link in the file's place by now. So the file first goes where it can't be swapped.
	aside := ".shim-" + strings.ToLower(rand.Text())
	if err := unix.Renameat(from.dir, from.name, to.dir, aside); err != nil {
		return err
	}
	err := errDeclined
	if isPlain(to.dir, aside) {
		err = unix.Renameat2(to.dir, aside, to.dir, to.name, flags)
	}
	if err != nil && unix.Renameat(to.dir, aside, from.dir, from.name) != nil {
		return fmt.Errorf("%s could not be renamed, and is left as %s beside %s", from.name, aside, to.name)
	}
	return err
}
