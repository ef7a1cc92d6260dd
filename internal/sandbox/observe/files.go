package observe

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/sandbox/denial"
	"github.com/plugin-shim/plugin-shim/internal/sys/executable"
	"github.com/plugin-shim/plugin-shim/internal/sys/paths"
	"github.com/plugin-shim/plugin-shim/internal/sys/tracee"
)

// attempt is a call that a thread has entered.
type attempt struct {
	call
	args [6]uint64
	uses []use
}

// use is a denial.Use, with the permission that it needs without a policy.
type use struct {
	denial.Use
	of   string
	mode uint32
}

func (u use) failsBare() bool {
	info, err := os.Stat(u.of)
	return u.Asked != unreadable && (err != nil || unix.Access(u.of, u.mode) != nil || u.mode == unix.X_OK && !info.Mode().IsRegular())
}

// describe says which files the call uses, and how.
func (a attempt) describe(tid int) (uses []use) {
	for _, i := range a.paths {
		path, dir := a.path(tid, i), int32(unix.AT_FDCWD)
		if a.at {
			dir = int32(a.args[i-1])
		}
		if path == "" && a.action != executes { // that may be given a descriptor alone
			continue
		}
		switch f := locate(tid, dir, path); a.action {
		case opens:
			uses = f.opened(a.args[i+1])
		case opensHow:
			uses = f.opened(tracee.MemoryOf(tid).Word(a.args[i+1]))
		case creates:
			uses = f.opened(unix.O_WRONLY | unix.O_CREAT)
		case changes, connects:
			uses = f.opened(unix.O_WRONLY)
		case executes:
			// The kernel also opens a script's interpreter, and a program's loader.
			for ; f.real != "" && len(uses) < 3; f = locate(tid, unix.AT_FDCWD, executable.Inspect(f.real).Loader) {
				uses = append(uses, f.use(denial.Read, f.real, unix.X_OK))
			}
		default:
			uses = append(uses, f.entry(a.action == makesDir))
		}
	}
	if a.action == links && len(uses) > 0 {
		uses[0].mode = unix.F_OK
	}
	return uses
}

// readsSystemLibrary reports whether the call's result is of no interest. Most of an
// interpreter's calls are such, and not stopping at their end halves their cost.
func (a attempt) readsSystemLibrary(tid int) bool {
	if a.paths == nil || a.action != opens || a.args[a.paths[0]+1]&(unix.O_ACCMODE|unix.O_CREAT|unix.O_TRUNC) != unix.O_RDONLY {
		return false
	}
	path, system := readPath(tid, a.args[a.paths[0]]), []string{"/usr/lib", "/lib", "/usr/share"}
	if !paths.Covers(system, "", path) || strings.Contains(path, "..") {
		return false
	}
	target := realPath(path)
	return target == "" || paths.Covers(system, "", target)
}

func (a attempt) path(tid, argument int) string {
	if a.action != binds && a.action != connects {
		return readPath(tid, a.args[argument])
	}
	address := tracee.MemoryOf(tid).Fill(make([]byte, max(2, min(a.args[argument+1], unix.SizeofSockaddrUnix))), a.args[argument])
	if binary.NativeEndian.Uint16(address) != unix.AF_UNIX {
		return ""
	}
	return unix.ByteSliceToString(address[2:])
}

// unreadable stands for a path in a process that has closed its memory to tracers.
const unreadable = "/(a path that the process hides)"

func readPath(tid int, at uint64) string {
	memory := tracee.MemoryOf(tid)
	path := memory.Text(at)
	if errors.Is(memory.Err, unix.EPERM) {
		return unreadable
	}
	return path
}

// file is a path that a thread has named.
type file struct {
	asked    string // absolute
	relative bool
	view     string // by which the tracer finds it
	real     string // "" if it does not exist
}

func locate(tid int, dir int32, path string) (f file) {
	f.asked, f.view = filepath.Clean(path), tracee.View(tid, path)
	switch {
	case path == "" && dir == unix.AT_FDCWD:
		return file{}
	case path == unreadable:
		return file{asked: path, real: path}
	case !filepath.IsAbs(path):
		start := tracee.Dir(tid) + "/cwd"
		if dir != unix.AT_FDCWD {
			start = fmt.Sprint(tracee.Dir(tid), "/fd/", dir)
		}
		name, _ := os.Readlink(start)
		f.asked, f.view, f.relative = filepath.Join(name, path), strings.TrimSuffix(start+"/"+path, "/"), dir == unix.AT_FDCWD
	}
	f.real = realPath(f.view)
	return f
}

// realPath has the kernel resolve a path, which may lead through the links in /proc.
func realPath(path string) string {
	fd, err := unix.Open(path, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return ""
	}
	defer func() { _ = unix.Close(fd) }()
	resolved, _ := os.Readlink(fmt.Sprint("/proc/self/fd/", fd))
	if !filepath.IsAbs(resolved) || strings.HasSuffix(resolved, " (deleted)") {
		return "/dev/null" // Landlock does not restrict it
	}
	return resolved
}

func (f file) use(kind denial.Kind, needs string, mode uint32) use {
	return use{Use: denial.Use{Kind: kind, What: cmp.Or(f.real, f.asked), Asked: f.asked, Relative: f.relative, Needs: needs}, of: needs, mode: mode}
}

func (f file) opened(flags uint64) []use {
	switch {
	case flags&unix.O_PATH != 0, f.real == "" && flags&unix.O_CREAT == 0:
		return nil
	case f.real == "":
		return []use{f.entry(false)}
	case flags&(unix.O_ACCMODE|unix.O_TRUNC) == unix.O_RDONLY:
		return []use{f.use(denial.Read, f.real, unix.R_OK)}
	}
	return []use{f.use(denial.Write, f.real, unix.W_OK)}
}

// entry is the use of making, removing or renaming the file, which changes its directory.
func (f file) entry(makesDir bool) use {
	dir, name := filepath.Split(strings.TrimRight(f.view, "/"))
	dir = realPath(dir)
	f.real = filepath.Join(dir, name)
	u := f.use(denial.Write, dir, unix.W_OK|unix.X_OK)
	u.Key = "create"
	if makesDir && !slices.Contains([]string{"/tmp", "/var/tmp", "/dev/shm"}, dir) { // there, names are random
		u.Needs = f.real
	}
	return u
}
