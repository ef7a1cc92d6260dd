package child

import (
	"errors"
	"os"
	"sync"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/sys/await"
)

// Keeper describes the process between a wrapper and its plugin. It adopts the
// plugin's orphans, and outlives the wrapper if there is a reason to:
//
//	waiting ── told to end ───────────────────▶ exits
//	   ├────── told to stay ──────────────────▶ executes Stay
//	   └────── the wrapper was killed ─▶ kills the plugin, executes Abandoned
//
// Until it executes a program, it is a fork of the wrapper that makes only
// system calls (see fork.go). That costs one thread and no start-up of Go.
type Keeper struct {
	Program         string
	Stay, Abandoned []string // arguments
	Env             []string
	Files           []int // descriptors that the program inherits
	// Landlock is a ruleset for the keeper and the plugin to share, or -1. It lets a
	// confined plugin ask whether its parent lives.
	Landlock int
	// NeedsReaper puts one more fork above the keeper, only to collect it. An init
	// that collects no orphans would leave it as a zombie, which the plugin's
	// helpers would take for a host that is still running.
	NeedsReaper bool
}

// keeper is the wrapper's side of a running Keeper.
type keeper struct {
	pid     int // its reaper's, if it has one
	control *os.File
	alone   chan struct{} // closed once it has no children
}

// Each order is one byte: a signal for the plugin, or one of these.
const (
	orderEnd  = 0
	orderStay = 255
)

// report is what the keeper, or the plugin before its execve, tells the wrapper.
type report struct {
	kind   int32
	value  int32 // the errno, the pid or the wait status
	alone  int32
	_      int32
	rusage syscall.Rusage
}

const (
	reportFailed = iota + 1
	reportStarted
	reportExited // sent again whenever an orphan ends later
)

func (p *Process) startBelow(k *Keeper, path string, argv []string, attr *syscall.ProcAttr,
	exited chan struct{}) error {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return err
	}
	p.keeper = &keeper{control: os.NewFile(uintptr(pair[0]), "keeper"), alone: make(chan struct{})}
	p.keeper.pid, err = forkKeeper(k, pair[1], path, argv, attr)
	_ = unix.Close(pair[1])
	if err != nil {
		_ = p.keeper.control.Close()
		return err
	}
	r, ok := p.keeper.read()
	if !ok {
		err = errors.New("its keeper process was killed")
	} else if r.kind == reportFailed {
		err = syscall.Errno(r.value)
	}
	p.Pid = int(r.value)
	go p.follow(exited)
	if err != nil {
		<-exited
		p.Release(false)
	}
	return err
}

// follow reads the keeper's reports until it hangs up.
func (p *Process) follow(exited chan struct{}) {
	alone := sync.OnceFunc(func() { close(p.keeper.alone) })
	for ok := true; ok; {
		var r report
		r, ok = p.keeper.read()
		if ok && r.kind != reportExited {
			continue
		}
		p.mu.Lock()
		if ok {
			p.usage = UsageOf(&r.rusage)
		} else {
			r.value = int32(unix.SIGKILL) // the plugin's parent-death signal
		}
		if !p.ended {
			p.ended, p.Status = true, syscall.WaitStatus(r.value)
			close(exited)
		}
		p.mu.Unlock()
		if r.alone != 0 || !ok {
			alone()
		}
	}
}

// exitTime lets processes that end along with the plugin finish doing so.
const exitTime = 20 * time.Millisecond

// Release lets the keeper go once the plugin has exited. The keeper stays if the plugin
// has left a process behind, or if stay is set.
func (p *Process) Release(stay bool) {
	if p.keeper == nil {
		return
	}
	alone := await.Within(exitTime, p.keeper.alone)
	if stay || !alone {
		if obeyed := p.keeper.order(orderStay); obeyed {
			return
		}
	}
	p.keeper.order(orderEnd)
	_, _ = unix.Wait4(p.keeper.pid, nil, 0, nil)
	_ = p.keeper.control.Close()
}

func (k *keeper) read() (r report, ok bool) {
	n, _ := k.control.Read(unsafe.Slice((*byte)(unsafe.Pointer(&r)), unsafe.Sizeof(r)))
	return r, n > 0
}

func (k *keeper) order(b byte) bool {
	_, err := k.control.Write([]byte{b})
	return err == nil
}
