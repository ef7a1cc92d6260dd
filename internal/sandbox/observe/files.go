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
	"github.com/plugin-shim/plugin-shim/internal/sys/tracee"
)

// This file says which files a call uses, and how.

// attempt is a call that a thread has entered.
type attempt struct {
	call
	args   [6]uint64
	memory *tracee.Memory

	uses []use
	err  error // why uses is not known

	script string // the path that it opens, if that may be a script
	proof  proof  // what its success would show
}

// use is a denial.Use, with the permission that it needs without a policy.
type use struct {
	denial.Use
	of   string // as the tracer finds it; "" if Landlock has no say
	mode uint32
}

// failsBare reports whether the call would have been refused without a policy too.
func (a *attempt) failsBare() (bool, error) {
	for _, u := range a.uses {
		if u.of == "" {
			return true, nil
		}
		var st unix.Stat_t
		switch err := cmp.Or(unix.Stat(u.of, &st), unix.Access(u.of, u.mode)); {
		case isOneOf(err, unix.EACCES, unix.EPERM, unix.EROFS, unix.ETXTBSY):
			return true, nil
		case isOneOf(err, unix.ENOENT, unix.ESRCH): // it was there a moment ago, and has its name
		case err != nil:
			return false, err
		case u.mode == unix.X_OK && st.Mode&unix.S_IFMT != unix.S_IFREG:
			return true, nil
		}
	}
	return false, nil
}

// describe fills in the uses. Its error counts only if the kernel has got as far as the files.
func (a *attempt) describe(tid int) error {
	for _, i := range a.paths {
		path, err := a.path(tid, i)
		if err != nil {
			return err
		} else if path == "" && a.action != executes { // that may be given a descriptor alone
			continue
		}
		f, err := locate(tid, a.dir(i), path)
		if err != nil {
			return err
		}
		if err := a.describeFile(tid, f); err != nil {
			return err
		}
	}
	if a.action == links && len(a.uses) > 0 {
		a.uses[0].mode = unix.F_OK
	}
	return nil
}

func (a *attempt) describeFile(tid int, f file) error {
	switch a.action {
	case opens:
		return a.opened(f, a.flags())
	case opensHow:
		memory := a.memory.Reset(tid)
		flags := memory.Word(a.flags())
		return cmp.Or(memory.Err, a.opened(f, flags))
	case creates:
		return a.opened(f, unix.O_WRONLY|unix.O_CREAT)
	case changes, connects:
		return a.opened(f, unix.O_WRONLY)
	case executes:
		return a.executed(tid, f)
	}
	return a.entry(f)
}

// flags returns the argument that follows an open's path.
func (a *attempt) flags() uint64 { return a.args[a.paths[0]+1] }

// dir returns the descriptor at which the path in an argument starts.
func (a *attempt) dir(argument int) int32 {
	if a.at {
		return int32(a.args[argument-1])
	}
	return unix.AT_FDCWD
}

// errHidden is said of a process that has closed its memory to tracers, as ssh-agent does.
var errHidden = errors.New("it hides its memory")

func (a *attempt) path(tid, argument int) (path string, err error) {
	memory := a.memory.Reset(tid)
	if a.action != binds && a.action != connects {
		path = memory.Text(a.args[argument])
	} else {
		address := make([]byte, max(2, min(a.args[argument+1], unix.SizeofSockaddrUnix)))
		if binary.NativeEndian.Uint16(memory.Fill(address, a.args[argument])) == unix.AF_UNIX {
			path = unix.ByteSliceToString(address[2:])
		}
	}
	if errors.Is(memory.Err, unix.EPERM) {
		return "", errHidden
	}
	return path, memory.Err
}

func (a *attempt) add(f file, kind denial.Kind, mode uint32) *use {
	u := use{Use: denial.Use{Kind: kind, What: f.real, Asked: f.asked, Relative: f.relative, Needs: f.real}, mode: mode}
	if f.presence == there {
		u.of = f.view
	}
	a.uses = append(a.uses, u)
	return &a.uses[len(a.uses)-1]
}

func (a *attempt) opened(f file, flags uint64) error {
	switch {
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
func (a *attempt) executed(tid int, f file) (err error) {
	if f.presence == missing {
		return f.notFound()
	}
	for f.presence != missing && len(a.uses) < maxExecuted {
		a.add(f, denial.Read, unix.X_OK)
		program := executable.Inspect(f.view)
		if program.Format == "" && program.Denied == nil && program.Mode.IsRegular() && !isExecuteOnly(f.view) {
			return fmt.Errorf("%s can't be opened", f.real)
		} else if program.Loader == "" {
			break
		}
		if f, err = locate(tid, unix.AT_FDCWD, program.Loader); err != nil {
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
	if a.action != makesDir || slices.Contains([]string{"/tmp", "/var/tmp", "/dev/shm"}, dir) { // there, names are random
		u.Needs = dir
	}
	return nil
}
