package intercept

import (
	"bytes"
	"os"
	"runtime"
	"strconv"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/sys/proc"
	"github.com/plugin-shim/plugin-shim/internal/sys/wire"
)

// A process has one tracer, so a `shim run` below another asks that one to let
// go. It queues a signal to itself that is ignored by default and that a
// watcher, if there is one, sees first. The signal names the build that asks,
// and any build can read that and the answer, so their layout must not change.
const (
	takeOverSignal = unix.SIGWINCH
	takeOverMagic  = 0x7368696d
	siQueue        = -1
)

// siginfo is siginfo_t for a queued signal or a child's event, on a 64-bit machine.
type siginfo struct {
	signo, errno, code, _ int32
	pid, _                int32 // a request to take over has its build here
	value                 uint64
	_                     [96]byte
}

// inherited receives the outer watcher's settings: lines that each end with a zero.
var inherited [64 << 10]byte

// TakeOver frees the calling thread from an enclosing run's watcher, and
// returns what that one's Config.HandOver does. Without one it returns "".
func TakeOver() string {
	if !proc.Supported {
		return ""
	}
	// A watcher does not see a blocked signal, and perf starts its command with this one blocked.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var only, mask unix.Sigset_t
	only.Val[0] = 1 << (takeOverSignal - 1)
	_ = unix.PthreadSigmask(unix.SIG_UNBLOCK, &only, &mask)
	defer func() { _ = unix.PthreadSigmask(unix.SIG_SETMASK, &mask, nil) }()
	info := siginfo{signo: int32(takeOverSignal), errno: takeOverMagic, code: siQueue, pid: buildNumber()}
	info.value = uint64(uintptr(unsafe.Pointer(&inherited)))
	_, _, _ = unix.Syscall6(unix.SYS_RT_TGSIGQUEUEINFO, uintptr(os.Getpid()), uintptr(unix.Gettid()),
		uintptr(takeOverSignal), uintptr(unsafe.Pointer(&info)), 0, 0)
	entries, _, _ := bytes.Cut(inherited[:], []byte{0, 0})
	return strings.ReplaceAll(string(entries), "\x00", "\n")
}

// signalInfo describes the signal at which t has stopped.
func (t *task) signalInfo() (info siginfo) {
	_ = proc.PtraceWith(unix.PTRACE_GETSIGINFO, t.tid, 0, &info)
	return info
}

func (t *task) asksToTakeOver() bool {
	info := t.signalInfo()
	return info.code == siQueue && info.errno == takeOverMagic
}

// handOver answers a call of TakeOver.
func (tr *tracer) handOver(t *task) {
	request := t.signalInfo()
	isOurs := request.pid == buildNumber()
	answer := []byte(strings.ReplaceAll(tr.HandOver(t.image.Program, t.pid == tr.root, isOurs), "\n", "\x00") + "\x00\x00")
	if len(answer) <= len(inherited) {
		if err := proc.WriteMemory(t.tid, request.value, answer); err == nil && isOurs {
			tr.detach(t)
			return
		}
	}
	tr.resume(t, 0) // the inner run stays traced, and then fails to attach
}

// buildNumber is wire.Build, cut to fit a signal. It is never 0.
func buildNumber() int32 {
	number, _ := strconv.ParseUint(wire.Build()[:7], 16, 32)
	return int32(number) + 1
}
