package launch

import (
	"bufio"
	"errors"
	"os"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/launch/shortdir"
	"github.com/plugin-shim/plugin-shim/internal/sys/proc"
	"github.com/plugin-shim/plugin-shim/internal/sys/sock"
	"github.com/plugin-shim/plugin-shim/internal/sys/wire"
)

// This file is the wrapper's side of a keeper, and keeper_main.go is the keeper's own. On the socket between them, the
// wrapper sends one byte with descriptors, a commission, the plugin's variables, and then orders. The keeper sends
// reports.

// Keeper is the process between a wrapper and its plugin. It adopts the plugin's orphans, and outlives the wrapper if
// there is a reason to:
//
//	waiting ── released, with nothing left to keep ───────▶ exits
//	   ├────── released, with children or a name to keep ─▶ stays until its children or the host have ended
//	   └────── the wrapper was killed ─▶ kills the plugin ─┘
type Keeper struct {
	pid     int // its reaper's, if it has one
	control *os.File
	reports *bufio.Reader
	isIdle  bool      // it waits for its commission
	stays   chan bool // says whether it stays or has exited, once that is known
}

// keeperDuties are what a keeper looks after. A descriptor of -1 stands for none.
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
	Args          []string
	// Variables counts the entries that follow, each ended by a NUL. As JSON, thousands would double the cost of a launch.
	Variables   int
	Files       []int
	Inherited   []int // those of Files that the keeper has by the same number
	Cloneflags  uintptr
	AmbientCaps []uintptr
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
	orderRelease  = 254
	orderHoldName = 255 // a release, after which the keeper stays even if it has no children
)

// report is what a keeper tells its wrapper. The first has Pid or Errno. The next comes when the plugin has ended, and
// another whenever an orphan ends later. One with Stays answers a release, unless the keeper exits.
type report struct {
	Pid    int
	Errno  syscall.Errno
	Status syscall.WaitStatus
	Usage  Usage
	Stays  bool
}

// initReaps is a variable for the tests.
var initReaps = proc.InitReaps

// errNoKeeper happens under an emulator that the kernel does not know, or without /proc once shim's file is removed.
var errNoKeeper = errors.New("shim can't execute its own file, to start the plugin's keeper")

// StartKeeper starts a keeper that waits for a plugin to start. See Host.Keeper.
func StartKeeper() (*Keeper, error) {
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
	k := &Keeper{control: os.NewFile(uintptr(ours), "keeper"), isIdle: true, stays: make(chan bool, 1)}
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

// Discard ends a keeper that no launch has used. k may be nil.
func (k *Keeper) Discard() {
	if k != nil && k.isIdle {
		k.end()
	}
}

// startBelow has k start the plugin, or a new keeper if k is nil or used. Of attr.Sys, only Cloneflags and AmbientCaps
// count.
func startBelow(k *Keeper, duties keeperDuties, path string, argv []string, attr *syscall.ProcAttr) (*process, error) {
	env := strings.Join(append(slices.Clip(attr.Env), ""), "\x00")
	if strings.Count(env, "\x00") != len(attr.Env) {
		return nil, unix.EINVAL // as from ForkExec
	}
	c := commission{
		keeperDuties: duties, Path: path, WorkDir: attr.Dir, Args: argv, Variables: len(attr.Env),
		Cloneflags: attr.Sys.Cloneflags, AmbientCaps: attr.Sys.AmbientCaps,
	}
	for target, fd := range attr.Files {
		c.Files = append(c.Files, int(fd))
		if target > unix.Stderr && target == int(fd) && sock.IsInherited(target) { // a message takes only 253
			c.Inherited = append(c.Inherited, target)
		}
	}
	var err error
	if k == nil || !k.isIdle {
		if k, err = StartKeeper(); err != nil {
			return nil, err
		}
	}
	p := &process{Exited: make(chan struct{}), keeper: k}
	if p.Pid, err = k.carryOut(c, env); err != nil {
		k.end()
		return nil, err
	}
	go p.followKeeper()
	return p, nil
}

// carryOut returns the plugin's pid.
func (k *Keeper) carryOut(c commission, env string) (pid int, err error) {
	k.isIdle = false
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
	_, _ = k.control.WriteString(env)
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

// followKeeper reads the keeper's reports until it has exited or said that it stays.
func (p *process) followKeeper() {
	for {
		r, err := wire.Read[report](p.keeper.reports)
		if err != nil { // a plugin that was still running has got its parent-death signal
			r.Status = syscall.WaitStatus(unix.SIGKILL)
		}
		p.mu.Lock()
		p.noteEnd(r.Status, r.Usage)
		p.mu.Unlock()
		if err != nil || r.Stays {
			p.keeper.stays <- r.Stays
			return
		}
	}
}

// release lets the keeper go once the plugin has exited, and collects it unless it stays. k may be nil.
func (k *Keeper) release(holdName bool) {
	if k == nil {
		return
	}
	if holdName {
		k.order(orderHoldName)
	} else {
		k.order(orderRelease)
	}
	if stays := <-k.stays; stays {
		_ = k.control.Close()
	} else {
		k.end()
	}
}

// end hangs up, and collects the keeper.
func (k *Keeper) end() {
	_ = k.control.Close()
	collect(k.pid)
}

// collect waits for a child.
func collect(pid int) {
	for err := error(unix.EINTR); errors.Is(err, unix.EINTR); {
		_, err = unix.Wait4(pid, nil, 0, nil)
	}
}

func (k *Keeper) order(b byte) bool {
	_, err := k.control.Write([]byte{b})
	return err == nil
}
