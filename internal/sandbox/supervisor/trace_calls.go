package supervisor

import (
	"os"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/sandbox/confine"
	"github.com/plugin-shim/plugin-shim/internal/sys/proc"
)

// action is what a system call does with a path.
type action int

const (
	opens    action = iota // its flags follow the path
	opensHow               // a pointer to its flags follows the path
	creates                // as open with O_CREAT
	executes
	truncates
	makesDir
	makesNode
	makesSymlink
	removesFile
	removesDir
	removes // its flags say which
	renames
	renamesHow // with flags
	links      // the first path only gets a second name
	binds      // the path is in a socket address
	connects

	// These take no path:
	opensPeer    // the other end of a pseudo-terminal
	confinesSelf // with Landlock
	signals      // a process, a thread or a group, by its id
	signalsByFD  // a process, by its descriptor
	isPrivileged
)

// call is a system call that a confined plugin may be refused.
type call struct {
	numbers numbers
	action  action
	paths   []int // which arguments are paths
	at      bool  // a directory's descriptor comes before each of them
}

// numbers are a call's on amd64, i386, arm64 and arm; 0 where it does not exist.
type numbers = [4]uint32

// calls has those that Landlock may refuse.
var calls = []call{
	{numbers{257, 295, 56, 322}, opens, []int{1}, true},          // openat
	{numbers{2, 5, 0, 5}, opens, []int{0}, false},                // open
	{numbers{437, 437, 437, 437}, opensHow, []int{1}, true},      // openat2
	{numbers{85, 8, 0, 8}, creates, []int{0}, false},             // creat
	{numbers{59, 11, 221, 11}, executes, []int{0}, false},        // execve
	{numbers{322, 358, 281, 387}, executes, []int{1}, true},      // execveat
	{numbers{76, 92, 45, 92}, truncates, []int{0}, false},        // truncate
	{numbers{0, 193, 0, 193}, truncates, []int{0}, false},        // truncate64
	{numbers{83, 39, 0, 39}, makesDir, []int{0}, false},          // mkdir
	{numbers{258, 296, 34, 323}, makesDir, []int{1}, true},       // mkdirat
	{numbers{133, 14, 0, 14}, makesNode, []int{0}, false},        // mknod
	{numbers{259, 297, 33, 324}, makesNode, []int{1}, true},      // mknodat
	{numbers{87, 10, 0, 10}, removesFile, []int{0}, false},       // unlink
	{numbers{84, 40, 0, 40}, removesDir, []int{0}, false},        // rmdir
	{numbers{263, 301, 35, 328}, removes, []int{1}, true},        // unlinkat
	{numbers{82, 38, 0, 38}, renames, []int{0, 1}, false},        // rename
	{numbers{264, 302, 38, 329}, renames, []int{1, 3}, true},     // renameat
	{numbers{316, 353, 276, 382}, renamesHow, []int{1, 3}, true}, // renameat2
	{numbers{86, 9, 0, 9}, links, []int{0, 1}, false},            // link
	{numbers{265, 303, 37, 330}, links, []int{1, 3}, true},       // linkat
	{numbers{88, 83, 0, 83}, makesSymlink, []int{1}, false},      // symlink
	{numbers{266, 304, 36, 331}, makesSymlink, []int{2}, true},   // symlinkat
	{numbers{49, 361, 200, 282}, binds, []int{1}, false},         // bind
	{numbers{42, 362, 203, 283}, connects, []int{1}, false},      // connect
	{numbers{16, 54, 29, 54}, opensPeer, nil, false},             // ioctl
	{numbers{446, 446, 446, 446}, confinesSelf, nil, false},      // landlock_restrict_self
	{numbers{62, 37, 129, 37}, signals, nil, false},              // kill
	{numbers{200, 238, 130, 238}, signals, nil, false},           // tkill
	{numbers{234, 270, 131, 268}, signals, nil, false},           // tgkill
	{numbers{129, 178, 138, 178}, signals, nil, false},           // rt_sigqueueinfo
	{numbers{297, 335, 240, 363}, signals, nil, false},           // rt_tgsigqueueinfo
	{numbers{424, 424, 424, 424}, signalsByFD, nil, false},       // pidfd_send_signal
}

// installTrace has the calling thread, and all that it starts, stop for its tracer at
// each of those calls. Without a tracer they fail.
func installTrace() error {
	column := 0
	if runtime.GOARCH == "arm64" {
		column = 2
	}
	var traced []confine.Traced
	for row := range len(calls) + len(privilegedCalls) {
		c := callAt(row)
		traced = append(traced, confine.Traced{Numbers: [2]uint32(c.numbers[column:])})
		switch c.action {
		case opensPeer:
			traced[row].Request = unix.TIOCGPTPEER
		case signals: // Go's runtime signals its own threads all the time
			traced[row].Except = uint32(os.Getpid())
		}
	}
	return confine.InstallTrace(traced)
}

// callAt returns a row of calls, or of privilegedCalls after those.
func callAt(row int) call {
	if row < len(calls) {
		return calls[row]
	}
	return call{numbers: privilegedCalls[row-len(calls)].numbers, action: isPrivileged}
}

// syscallInfo is struct ptrace_syscall_info, at a seccomp stop. At the end of a
// call, its result is in the place of its number.
type syscallInfo struct {
	stop   uint8
	_      [3]byte
	arch   uint32
	_      [16]byte
	number int64
	args   [6]uint64
	row    uint32 // for callAt, as the filter returned it
	_      uint32
}

// isNative is false for a 32-bit call.
func (info syscallInfo) isNative() bool {
	return info.arch == unix.AUDIT_ARCH_X86_64 || info.arch == unix.AUDIT_ARCH_AARCH64
}

func readSyscallInfo(tid int) (info syscallInfo, err error) {
	if errno := proc.PtraceWith(unix.PTRACE_GET_SYSCALL_INFO, tid, unsafe.Sizeof(info), &info); errno != 0 {
		return info, errno
	}
	return info, nil
}
