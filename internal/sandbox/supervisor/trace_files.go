package supervisor

import (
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
	"github.com/plugin-shim/plugin-shim/internal/sys/proc"
)

// This file says which files a call uses, and how.

// attempt is a call that a thread has entered.
type attempt struct {
	call
	tid      int
	row      int // for callAt
	number   int64
	isNative bool
	args     [6]uint64
	tries    int // how often the tracer has had it made before

	how unix.OpenHow // of an open. It is read once, as the thread's memory may change

	uses []use
	err  error // why uses is not known

	needsPrivilege bool // only an audit asks
}

// use is a denial.Use, with the permission that it needs without a policy.
type use struct {
	denial.Use
	of   string // as the tracer finds it; "" if Landlock has no say
	mode uint32
}

// describe fills in the uses. Its error counts only if the kernel has got as far as the files.
func (a *attempt) describe() error {
	if err := a.readHow(); err != nil {
		return err
	}
	for _, i := range a.paths {
		path, err := a.path(i)
		if err != nil {
			return err
		}
		isLinkSource := a.action == links && i == a.paths[0]
		if path == "" && a.action != executes && !isLinkSource { // those may be given a descriptor alone
			continue
		}
		f, err := locate(a.tid, a.dir(i), path)
		if err != nil {
			return err
		}
		follows := path == "" || a.at && a.args[4]&unix.AT_SYMLINK_FOLLOW != 0
		if isLinkSource && follows && paths.SameFile(f.view, f.real) {
			f.view = f.real // what counts is the file's own directory
		}
		switch {
		case a.opensFile(), a.action == truncates, a.action == connects:
			err = a.opened(f)
		case a.action == executes:
			err = a.executed(f)
		default:
			err = a.entry(f)
		}
		if err != nil {
			return err
		}
	}
	if a.action == links && len(a.uses) == 2 {
		a.uses[0].mode = unix.F_OK
		if paths.Contains("/proc", a.uses[0].What) { // that names a descriptor, whose file it has made with O_TMPFILE
			a.uses = a.uses[1:]
		}
	}
	return nil
}

func (a *attempt) readHow() error {
	switch a.action {
	case opens:
		a.how = unix.OpenHow{Flags: uint64(uint32(a.next(0))), Mode: a.next(1) & 0o7777}
	case opensHow:
		m, at := proc.MemoryOf(a.tid), a.next(0)
		a.how = unix.OpenHow{Flags: m.Word(at), Mode: m.Word(at + 8), Resolve: m.Word(at + 16)}
		return m.Err
	case creates:
		a.how = unix.OpenHow{Flags: unix.O_WRONLY | unix.O_CREAT | unix.O_TRUNC, Mode: a.next(0) & 0o7777}
	case truncates, connects:
		a.how.Flags = unix.O_WRONLY
	case opensPeer:
		a.how.Flags = uint64(uint32(a.args[2]))
	}
	return nil
}

func (a *attempt) opensFile() bool {
	return a.action == opens || a.action == opensHow || a.action == creates
}

// next returns an argument that follows the last path: with 0, the first of those.
func (a *attempt) next(i int) uint64 { return a.args[a.paths[len(a.paths)-1]+1+i] }

// dir returns the descriptor at which the path in an argument starts.
func (a *attempt) dir(argument int) int32 {
	if a.at {
		return int32(a.args[argument-1])
	}
	return unix.AT_FDCWD
}

// path returns the path in an argument, or "" for the address of a socket that is no file.
func (a *attempt) path(argument int) (string, error) {
	if a.action == binds || a.action == connects {
		name, err := a.socketName()
		return unix.ByteSliceToString(name), err
	}
	memory := proc.MemoryOf(a.tid)
	text := memory.Text(a.args[argument])
	return text, failureOf(memory)
}

// socketName returns the name in the call's address, if that is a unix socket's. An abstract one starts with a zero.
func (a *attempt) socketName() ([]byte, error) {
	memory := proc.MemoryOf(a.tid)
	address := memory.Fill(make([]byte, max(2, min(a.args[2], unix.SizeofSockaddrUnix))), a.args[1])
	if binary.NativeEndian.Uint16(address) != unix.AF_UNIX {
		return nil, failureOf(memory)
	}
	return address[2:], failureOf(memory)
}

// failureOf names the failure with a process that has closed its memory to tracers, as ssh-agent does.
func failureOf(memory *proc.Memory) error {
	if errors.Is(memory.Err, unix.EPERM) {
		return errors.New("it hides its memory")
	}
	return memory.Err
}

func (a *attempt) add(f file, kind denial.Kind, mode uint32) *use {
	u := use{Use: denial.Use{Kind: kind, What: f.real, Asked: f.asked, Relative: f.relative, Needs: f.real}, mode: mode}
	if f.presence == there {
		u.of = f.view
	}
	a.uses = append(a.uses, u)
	return &a.uses[len(a.uses)-1]
}

func (a *attempt) opened(f file) error {
	switch flags := a.how.Flags; {
	case flags&unix.O_PATH != 0:
	case f.presence == missing && flags&unix.O_CREAT != 0:
		return a.entry(f)
	case f.presence == missing:
		return f.notFound()
	case readsOnly(flags &^ unix.O_CREAT):
		a.add(f, denial.Read, unix.R_OK)
	default:
		a.add(f, denial.Write, unix.W_OK)
	}
	return nil
}

func readsOnly(flags uint64) bool {
	return flags&(unix.O_ACCMODE|unix.O_CREAT|unix.O_TRUNC) == unix.O_RDONLY
}

// executed adds a program, and the interpreter or loader that the kernel opens for it.
func (a *attempt) executed(f file) (err error) {
	if f.presence == missing {
		return f.notFound()
	}
	const maxExecuted = 3 // a script, its interpreter, and that program's loader
	for f.presence != missing && len(a.uses) < maxExecuted {
		a.add(f, denial.Read, unix.X_OK).Executes = true
		program := executable.Inspect(f.view)
		if program.Format == "" && program.Denied == nil && program.Mode.IsRegular() && !isExecuteOnly(f.view) {
			return fmt.Errorf("%s can't be opened", f.real)
		} else if program.Loader == "" {
			break
		}
		if f, err = locate(a.tid, unix.AT_FDCWD, program.Loader); err != nil {
			return err
		}
	}
	return nil
}

func isExecuteOnly(path string) bool {
	return errors.Is(unix.Access(path, unix.R_OK), os.ErrPermission)
}

// entry adds the use of making, removing or renaming the file, which changes its directory.
func (a *attempt) entry(f file) (err error) {
	var dir, name string
	f.view, name = filepath.Split(strings.TrimRight(f.view, "/"))
	if dir, f.presence, err = resolve(f.view); err != nil {
		return err
	} else if f.presence == missing {
		return f.notFound()
	}
	f.real = filepath.Join(dir, name)
	u := a.add(f, denial.Write, unix.W_OK|unix.X_OK)
	u.Key = "create"
	isShared := slices.Contains([]string{"/tmp", "/var/tmp", "/dev/shm"}, dir) // there, names are random
	if a.action != makesDir || isShared {
		u.Needs = dir
		u.ByName = !isShared && !a.makesTempFile() && !slices.Contains([]action{makesNode, makesSymlink, binds}, a.action)
	}
	return nil
}

// makesTempFile reports whether the call is that of mkstemp or the like, which picks a random name.
func (a *attempt) makesTempFile() bool { return a.how.Flags&unix.O_EXCL != 0 && a.how.Mode == 0o600 }
