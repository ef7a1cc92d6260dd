package launch

import (
	"bufio"
	"cmp"
	"errors"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/launch/shortdir"
	"github.com/plugin-shim/plugin-shim/internal/sys/proc"
	"github.com/plugin-shim/plugin-shim/internal/sys/sock"
	"github.com/plugin-shim/plugin-shim/internal/sys/wire"
)

// This file is the wrapper's side of a keeper, and keep.go is the keeper's own. On the socket between them, the wrapper
// sends one byte with descriptors, a commission, and then orders. The keeper sends reports.

// keeperDuties describes the process between a wrapper and its plugin. It adopts the
// plugin's orphans, and outlives the wrapper if there is a reason to:
//
//	waiting ── told to end ───────────────────────────────▶ exits
//	   ├────── told to stay ──────────────────────────────▶ stays until its children or the host have ended
//	   └────── the wrapper was killed ─▶ kills the plugin ─┘
//
// A descriptor of -1 stands for none.
type keeperDuties struct {
	Host  int      // its pid
	Pipes []uint64 // the inodes of the plugin's stdout and stderr
	// Landlock is a ruleset for the keeper and the plugin to share. It lets a
	// confined plugin ask whether its parent lives.
	Landlock int
	Listener int
	HoldName bool           // no watcher holds the listener, and a host may dial it
	Dir      *shortdir.Lock // may be nil
	Watcher  int            // the connection to it
}

// commission tells a keeper what to start.
type commission struct {
	keeperDuties
	Path, WorkDir string
	Args, Env     []string
	Files         []int
	Inherited     []int // those of Files that the keeper has by the same number
	Cloneflags    uintptr
	AmbientCaps   []uintptr
}

// travelling returns the descriptors that are sent with c, for the keeper to renumber.
func (c *commission) travelling() (fds []*int) {
	for i := range c.Files {
		if !slices.Contains(c.Inherited, i) {
			fds = append(fds, &c.Files[i])
		}
	}
	fds = append(fds, &c.Landlock, &c.Listener, &c.Watcher)
	if c.Dir != nil {
		fds = append(fds, &c.Dir.FD)
	}
	return slices.DeleteFunc(fds, func(fd *int) bool { return *fd < 0 })
}

// Each order is one byte: a signal for the plugin, or one of these.
const (
	orderEnd  = 0
	orderStay = 255
)

// report is what a keeper tells its wrapper. The first has Pid or Errno. The next comes when the plugin has ended, and
// another whenever an orphan ends later.
type report struct {
	Pid    int
	Errno  syscall.Errno
	Status syscall.WaitStatus
	Usage  Usage
	Alone  bool // the keeper has no children
}

// keeperProcess is a running keeper.
type keeperProcess struct {
	pid     int // its reaper's, if it has one
	control *os.File
	reports *bufio.Reader
	alone   chan struct{} // closed once it has no children
}

// early is the keeper that Prepare has started, until Start takes it.
var early = make(chan *keeperProcess, 1)

// PrepareKeeper starts the keeper for the next Start, so that it gets ready while this process does other work. The
// function that it returns ends that keeper, unless Start has taken it.
func PrepareKeeper() (discard func()) {
	if k, err := startKeeper(); err == nil { // if not, Start tries again and says why
		early <- k
	}
	return func() {
		if len(early) > 0 {
			(<-early).end()
		}
	}
}

// initReaps is a variable for the tests.
var initReaps = proc.InitReaps

// errNoKeeper happens under an emulator that the kernel does not know, or without /proc once shim's file is removed.
var errNoKeeper = errors.New("shim can't execute its own file, to start the plugin's keeper")

func startKeeper() (*keeperProcess, error) {
	args := []string{"shim", KeeperCommand}
	if !initReaps() {
		args = append(args, withReaper)
	}
	ours, theirs, err := sock.Pair(0)
	if err != nil {
		return nil, err
	}
	defer sock.Close(theirs)
	_ = unix.SetNonblock(ours, true)
	k := &keeperProcess{control: os.NewFile(uintptr(ours), "keeper"), alone: make(chan struct{})}
	k.reports = bufio.NewReader(k.control)
	k.pid, err = syscall.ForkExec(proc.SelfExe(), args, &syscall.ProcAttr{
		// Each processor would add threads, which count against ulimit -u. HOME shows, in ps e, whose run it belongs to.
		Env: []string{"GOMAXPROCS=1", "HOME=" + os.Getenv("HOME")},
		// The host waits until nobody holds the wrapper's own stdout and stderr.
		Files: []uintptr{uintptr(theirs), uintptr(theirs), uintptr(theirs)},
	})
	if err != nil {
		_ = k.control.Close()
		if errors.Is(err, unix.ENOEXEC) || errors.Is(err, unix.ENOENT) || errors.Is(err, unix.EACCES) {
			return nil, errNoKeeper
		}
		return nil, err
	}
	return k, nil
}

// startBelow has a keeper start the plugin. Of attr.Sys, only Cloneflags and AmbientCaps count.
func (p *process) startBelow(k *keeperDuties, path string, argv []string, attr *syscall.ProcAttr,
	exited chan struct{}) (err error) {
	c := commission{
		keeperDuties: *k, Path: path, WorkDir: attr.Dir, Args: argv, Env: attr.Env,
		Cloneflags: attr.Sys.Cloneflags, AmbientCaps: attr.Sys.AmbientCaps,
	}
	for target, fd := range attr.Files {
		c.Files = append(c.Files, int(fd))
		if target > unix.Stderr && target == int(fd) && sock.IsInherited(target) { // a message takes only 253
			c.Inherited = append(c.Inherited, target)
		}
	}
	select {
	case p.keeper = <-early:
	default:
		if p.keeper, err = startKeeper(); err != nil {
			return err
		}
	}
	if p.Pid, err = p.keeper.carryOut(c); err != nil {
		p.keeper.end()
		return err
	}
	go p.follow(exited)
	return nil
}

// carryOut returns the plugin's pid.
func (k *keeperProcess) carryOut(c commission) (pid int, err error) {
	var fds []int
	for _, fd := range c.travelling() {
		fds = append(fds, *fd)
	}
	conn, _ := k.control.SyscallConn()
	_ = conn.Control(func(fd uintptr) {
		err = unix.Sendmsg(int(fd), []byte{0}, unix.UnixRights(fds...), nil, unix.MSG_NOSIGNAL)
	})
	if err != nil && !errors.Is(err, unix.EPIPE) {
		return 0, err
	}
	_ = wire.Write(k.control, c)
	switch r, err := wire.Read[report](k.reports); {
	case err != nil && proc.TaskLimit().Tight(): // Go crashes when it can't make a thread
		return 0, unix.EAGAIN
	case err != nil:
		return 0, errors.New("its keeper process ended early")
	case r.Errno != 0:
		return 0, r.Errno
	default:
		return r.Pid, nil
	}
}

// follow reads the keeper's reports until it hangs up.
func (p *process) follow(exited chan struct{}) {
	alone := sync.OnceFunc(func() { close(p.keeper.alone) })
	for isGone := false; !isGone; {
		r, err := wire.Read[report](p.keeper.reports)
		if isGone = err != nil; isGone {
			r = report{Status: syscall.WaitStatus(unix.SIGKILL), Alone: true} // the plugin's parent-death signal
		}
		p.mu.Lock()
		p.usage = cmp.Or(r.Usage, p.usage)
		if !p.ended {
			p.ended, p.Status = true, r.Status
			close(exited)
		}
		p.mu.Unlock()
		if r.Alone {
			alone()
		}
	}
}

// exitTime lets processes that end along with the plugin finish doing so.
const exitTime = 20 * time.Millisecond

// Release lets the keeper go once the plugin has exited. The keeper stays if the plugin
// has left a process behind, or if stay is set.
func (p *process) Release(stay bool) {
	if p.keeper == nil {
		return
	}
	alone := proc.Within(exitTime, p.keeper.alone)
	if stay || !alone {
		if obeyed := p.keeper.order(orderStay); obeyed {
			return
		}
	}
	p.keeper.order(orderEnd)
	p.keeper.end()
}

// end hangs up, and collects the keeper.
func (k *keeperProcess) end() {
	_ = k.control.Close()
	for err := error(unix.EINTR); errors.Is(err, unix.EINTR); {
		_, err = unix.Wait4(k.pid, nil, 0, nil)
	}
}

func (k *keeperProcess) order(b byte) bool {
	_, err := k.control.Write([]byte{b})
	return err == nil
}
