package observe

import (
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/sandbox/confine"
	"github.com/plugin-shim/plugin-shim/internal/sys/tracee"
)

// action is what a system call does with a path.
type action int

const (
	opens    action = iota // its flags follow the path
	opensHow               // a pointer to its flags follows the path
	creates                // as open with O_CREAT
	executes
	changes // the file's content
	makesDir
	alters // the directory that holds the file
	links  // the first path only gets a second name
	binds  // the path is in a socket address
	connects
)

// call is a system call that Landlock may refuse.
type call struct {
	numbers [4]uint32 // on amd64, i386, arm64 and arm; 0 where it does not exist
	action  action
	paths   []int // which arguments are paths
	at      bool  // a directory's descriptor comes before each of them
}

var calls = []call{
	{[4]uint32{257, 295, 56, 322}, opens, []int{1}, true},      // openat
	{[4]uint32{2, 5, 0, 5}, opens, []int{0}, false},            // open
	{[4]uint32{437, 437, 437, 437}, opensHow, []int{1}, true},  // openat2
	{[4]uint32{85, 8, 0, 8}, creates, []int{0}, false},         // creat
	{[4]uint32{59, 11, 221, 11}, executes, []int{0}, false},    // execve
	{[4]uint32{322, 358, 281, 387}, executes, []int{1}, true},  // execveat
	{[4]uint32{76, 92, 45, 92}, changes, []int{0}, false},      // truncate
	{[4]uint32{0, 193, 0, 193}, changes, []int{0}, false},      // truncate64
	{[4]uint32{83, 39, 0, 39}, makesDir, []int{0}, false},      // mkdir
	{[4]uint32{258, 296, 34, 323}, makesDir, []int{1}, true},   // mkdirat
	{[4]uint32{133, 14, 0, 14}, alters, []int{0}, false},       // mknod
	{[4]uint32{259, 297, 33, 324}, alters, []int{1}, true},     // mknodat
	{[4]uint32{87, 10, 0, 10}, alters, []int{0}, false},        // unlink
	{[4]uint32{84, 40, 0, 40}, alters, []int{0}, false},        // rmdir
	{[4]uint32{263, 301, 35, 328}, alters, []int{1}, true},     // unlinkat
	{[4]uint32{82, 38, 0, 38}, alters, []int{0, 1}, false},     // rename
	{[4]uint32{264, 302, 38, 329}, alters, []int{1, 3}, true},  // renameat
	{[4]uint32{316, 353, 276, 382}, alters, []int{1, 3}, true}, // renameat2
	{[4]uint32{86, 9, 0, 9}, links, []int{0, 1}, false},        // link
	{[4]uint32{265, 303, 37, 330}, links, []int{1, 3}, true},   // linkat
	{[4]uint32{88, 83, 0, 83}, alters, []int{1}, false},        // symlink
	{[4]uint32{266, 304, 36, 331}, alters, []int{2}, true},     // symlinkat
	{[4]uint32{49, 361, 200, 282}, binds, []int{1}, false},     // bind
	{[4]uint32{42, 362, 203, 283}, connects, []int{1}, false},  // connect
}

// Install has the calling thread, and all that it starts, stop for its tracer at
// each of those calls. Without a tracer they fail.
func Install() error {
	column := 0
	if runtime.GOARCH == "arm64" {
		column = 2
	}
	var numbers [2][]uint32
	for _, c := range calls {
		numbers[0], numbers[1] = append(numbers[0], c.numbers[column]), append(numbers[1], c.numbers[column+1])
	}
	return confine.InstallTrace(numbers)
}

// syscallInfo is struct ptrace_syscall_info, at a seccomp stop. At the end of a
// call, its result is in the place of its number.
type syscallInfo struct {
	_      [24]byte
	number int64
	args   [6]uint64
	row    uint32 // in calls, as the filter returned it
	_      uint32
}

func readSyscallInfo(tid int) (info syscallInfo, err error) {
	if errno := tracee.Exchange(unix.PTRACE_GET_SYSCALL_INFO, tid, unsafe.Sizeof(info), &info); errno != 0 {
		return info, errno
	}
	return info, nil
}
