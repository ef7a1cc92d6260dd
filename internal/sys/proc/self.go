package proc

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/sys/environ"
	"github.com/plugin-shim/plugin-shim/internal/sys/paths"
)

// This file finds shim's own program. An upgrade may replace or remove its file at any time, and shim's processes
// understand only their own build. /proc/PID/exe still leads to the file that a process began as.

// Self is the absolute path of the running program, which may lead to another file by now.
var Self = sync.OnceValues(func() (string, error) {
	if path, err := os.Executable(); err == nil {
		return path, nil
	}
	return filepath.Abs(ExecutedAs()) // there is no /proc
})

// SelfExe is what this process, or a fork of it, executes to start the same build. Without /proc, that is Self.
var SelfExe = sync.OnceValue(func() string {
	if _, err := os.Executable(); err == nil {
		return "/proc/self/exe"
	}
	path, _ := Self()
	return path
})

// ExecutedAs returns the path that execve was given for this process, with its links unresolved.
func ExecutedAs() string {
	const execFn = 31 // AT_EXECFN
	return unix.BytePtrToString(Auxiliary(execFn))
}

// Auxiliary returns the address that this process's auxiliary vector has for a key, or nil.
func Auxiliary(key uintptr) *byte {
	vector, _ := unix.Auxv()
	for _, entry := range vector {
		if entry[0] == key {
			return *(**byte)(unsafe.Pointer(&entry[1]))
		}
	}
	return nil
}

// KeepName gives the first thread shim's name, for ps, if the kernel has named it after /proc/PID/exe.
func KeepName() {
	if filepath.Base(ExecutedAs()) == "exe" {
		SetName("shim")
	}
}

// SetName names the calling thread. ps shows the name of a process's first.
func SetName(name string) {
	text := []byte(name + "\x00")
	_, _, _ = unix.RawSyscall(unix.SYS_PRCTL, unix.PR_SET_NAME, uintptr(unsafe.Pointer(&text[0])), 0)
}

// Origin is the file that a run began as. Any build can read its Line, so that must not change.
type Origin struct {
	Path   string // by which the run was started
	Holder int    // a process that runs the file as long as the run lasts
	Inode  uint64 // the file's, since another process may get the Holder's pid
}

const originFormat = "SHIM_ORIGIN=%d %d %q"

// OwnOrigin returns the origin of a run that begins in this process. It has no Holder yet.
func OwnOrigin(enclosing Origin) Origin {
	path, _ := filepath.Abs(ExecutedAs())
	if filepath.Base(path) == "exe" { // as after Rejoin
		self, _ := Self()
		path = cmp.Or(enclosing.Path, self)
	}
	return Origin{Path: path, Inode: inode(SelfExe())}
}

// Line returns the origin as a line of text, for FindOrigin.
func (o Origin) Line() string { return fmt.Sprintf(originFormat+"\n", o.Holder, o.Inode, o.Path) }

// FindOrigin returns the origin whose Line is in text, or the zero Origin.
func FindOrigin(text string) (o Origin) {
	for _, line := range strings.Split(text, "\n") {
		if _, err := fmt.Sscanf(line, originFormat, &o.Holder, &o.Inode, &o.Path); err == nil {
			return o
		}
	}
	return Origin{}
}

// EnclosingOrigin returns the origin that a run has left among shim's own variables, or the zero Origin.
func EnclosingOrigin() Origin {
	for _, entry := range environ.Keep(os.Environ(), environ.IsInternal) {
		_, value, _ := strings.Cut(entry, "=")
		if o := FindOrigin(value); o.Holder != 0 {
			return o
		}
	}
	return Origin{}
}

// Exe returns a name for the run's file, or "" if the run has ended or this process may not look into the Holder.
func (o Origin) Exe() string {
	exe := fmt.Sprintf("/proc/%d/exe", o.Holder)
	if o.Holder == 0 || inode(exe) != o.Inode {
		return ""
	}
	return exe
}

// Rejoin executes the run's build in place of this process, if this one is what an upgrade has put at the run's path.
// It returns if there is no need, or no way.
func (o Origin) Rejoin() {
	if o.Holder == 0 || !paths.SameFile(o.Path, SelfExe()) || inode(SelfExe()) == o.Inode {
		return
	}
	if exe := o.Exe(); exe != "" {
		_ = syscall.Exec(exe, os.Args, os.Environ())
	}
}

func inode(path string) uint64 {
	var st unix.Stat_t
	_ = unix.Stat(path, &st)
	return st.Ino
}

// SameRights reports whether the process with these files in /proc has the user, group, capabilities and user
// namespace of this one. It may then execute this one's /proc/PID/exe.
func SameRights(status, userNamespace string) bool {
	ours, theirs := Read("/proc/self/status"), Read(status)
	for _, field := range []string{"\nUid:", "\nGid:", "\nCapEff:"} {
		if WordAfter(ours, field) != WordAfter(theirs, field) {
			return false
		}
	}
	return inode("/proc/self/ns/user") == inode(userNamespace)
}
