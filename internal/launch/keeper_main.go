package launch

import (
	"bufio"
	"errors"
	"os"
	"os/signal"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/sys/proc"
	"github.com/plugin-shim/plugin-shim/internal/sys/sock"
	"github.com/plugin-shim/plugin-shim/internal/sys/wire"
)

// KeeperCommand is the subcommand of shim that must call Keep. Its stdin is the socket to the wrapper.
const KeeperCommand = "internal-keeper"

// withReaper, as its argument, puts one more process above the keeper, only to collect it. An init that collects no
// orphans would leave it as a zombie, which the plugin's helpers would take for a host that is still running.
const withReaper = "with-reaper"

const (
	// maxNameHold bounds how long a keeper stays only to hold a socket's name, so
	// that a host that runs for months does not collect one for each crash.
	maxNameHold = time.Hour
	// Processes that end along with the plugin have begun to do so after exitTime, and those that end along with the
	// host after timeToDie. On a busy machine it may take maxTimeToDie until they are gone.
	exitTime, timeToDie, maxTimeToDie = 20 * time.Millisecond, 100 * time.Millisecond, 2 * time.Second
)

// keeping is a keeper that has started its plugin.
type keeping struct {
	keeperDuties
	control   *os.File
	childless chan struct{}

	mu     sync.Mutex // keeps the pid from being reused while a signal is sent
	plugin int        // 0 once it has ended
}

// KeeperMain is the keeper's main, given the arguments after KeeperCommand. It must be called on the first thread,
// since that one's Landlock domain says who may signal the process. tell gives the watcher the usage of a killed
// wrapper's plugin.
func KeeperMain(args []string, tell func(watcher int, used Usage)) error {
	if slices.Contains(args, withReaper) {
		if err := reap(); err == nil { // if not, this process is the keeper
			return nil
		}
	}
	proc.SetName("shim-keeper")
	_, fds, _ := sock.Receive(unix.Stdin, make([]byte, 1))
	_ = unix.SetNonblock(unix.Stdin, true) // so that reading it takes no thread
	k := &keeping{control: os.NewFile(uintptr(unix.Stdin), "wrapper"), childless: make(chan struct{})}
	orders := bufio.NewReader(k.control)
	c, err := wire.Read[commission](orders)
	env := make([]string, c.Variables)
	for i := 0; i < len(env) && err == nil; i++ {
		env[i], err = orders.ReadString(0)
		env[i] = strings.TrimSuffix(env[i], "\x00")
	}
	if err != nil {
		return errors.New(KeeperCommand + " is for shim's own use")
	}
	var first report
	first.Pid, err = c.start(fds, env)
	errors.As(err, &first.Errno)
	detach(unix.Stderr + 1)
	_ = wire.Write(k.control, first)
	if err != nil {
		return nil
	}
	k.keeperDuties, k.plugin = c.keeperDuties, first.Pid
	go func() {
		k.obey(orders, tell)
		os.Exit(0)
	}()
	k.collectChildren()
	select {}
}

// reap starts the keeper as a child, and returns once that has ended.
func reap() error {
	proc.SetName("shim-reaper")
	pid, err := syscall.ForkExec(proc.SelfExe(), []string{"shim", KeeperCommand},
		&syscall.ProcAttr{Env: os.Environ(), Files: []uintptr{0, 1, 2}})
	if err != nil {
		return err
	}
	detach(0)
	collect(pid)
	return nil
}

// detach gives up what this process has inherited only to pass it on: the signals to the plugin's
// process group, and the descriptors from first on. Before the fork, the child would lose them too.
func detach(first int) {
	signal.Ignore(unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGTSTP, unix.SIGTTIN, unix.SIGTTOU)
	sock.CloseInherited(first)
}

// start starts the plugin, given the descriptors that came with c.
func (c *commission) start(fds []int, env []string) (pid int, err error) {
	travelling := c.travelling()
	if len(fds) != len(travelling) {
		return 0, unix.EMFILE
	}
	for i, fd := range travelling {
		*fd = fds[i]
	}
	defer sock.Close(append(c.Files, c.Landlock)...)
	_ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
	if c.Landlock >= 0 {
		_ = unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) // the next call fails without it
		if _, _, errno := unix.Syscall(unix.SYS_LANDLOCK_RESTRICT_SELF, uintptr(c.Landlock), 0, 0); errno != 0 {
			return 0, errno
		}
	}
	attr := &syscall.ProcAttr{
		Dir: c.WorkDir, Env: env,
		Sys: &syscall.SysProcAttr{Pdeathsig: unix.SIGKILL, Cloneflags: c.Cloneflags, AmbientCaps: c.AmbientCaps},
	}
	for _, fd := range c.Files {
		attr.Files = append(attr.Files, uintptr(fd))
	}
	return syscall.ForkExec(c.Path, c.Args, attr)
}

// collectChildren reaps children until none is left. Once the plugin is among them, it reports each change.
func (k *keeping) collectChildren() {
	defer close(k.childless)
	var r report
	for isAlone := false; !isAlone; {
		_ = unix.Waitid(unix.P_ALL, 0, &unix.Siginfo{}, unix.WEXITED|unix.WNOWAIT|unix.WALL, nil)
		k.mu.Lock()
		for {
			var status syscall.WaitStatus
			pid, err := syscall.Wait4(-1, &status, unix.WNOHANG|unix.WALL, nil)
			if pid <= 0 {
				isAlone = errors.Is(err, unix.ECHILD)
				break
			}
			if pid == k.plugin {
				k.plugin, r.Status = 0, status
			}
		}
		hasEnded := k.plugin == 0
		k.mu.Unlock()
		if hasEnded {
			r.Usage = childrenUsage()
			_ = wire.Write(k.control, r)
		}
	}
}

func childrenUsage() Usage {
	var rusage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_CHILDREN, &rusage)
	return usageOf(&rusage)
}

// obey returns when the keeper has nothing left to do.
func (k *keeping) obey(orders *bufio.Reader, tell func(watcher int, used Usage)) {
	order, err := orders.ReadByte()
	for ; err == nil && order < orderRelease; order, err = orders.ReadByte() {
		k.signal(syscall.Signal(order))
	}
	isReleased := err == nil // or else the wrapper was killed
	if isReleased {
		k.awaitDying(exitTime)
	}
	if order == orderRelease && proc.Closed(k.childless) {
		return
	}
	if k.Listener >= 0 {
		sock.Refuse(k.Listener)
	}
	if !isReleased {
		k.signal(unix.SIGKILL)
		signalWriters(os.Getpid(), 0, k.Pipes, unix.SIGKILL)
		k.awaitDying(timeToDie)
	}
	k.releaseDir() // before the wrapper or the watcher goes on, so that the directory is gone when they end
	if isReleased {
		_ = wire.Write(k.control, report{Stays: true})
	} else if k.Watcher >= 0 {
		tell(k.Watcher, childrenUsage())
	}
	sock.Close(k.Watcher)
	k.stay()
}

func (k *keeping) signal(sig syscall.Signal) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.plugin != 0 {
		_ = unix.Kill(k.plugin, sig)
	}
}

// stay remains the parent of whatever the plugin has left behind, until that or the host has ended.
func (k *keeping) stay() {
	hostGone := proc.Background(func() { proc.AwaitExit(k.Host) })
	select {
	case <-k.childless:
		k.releaseDir()
		if k.HoldName {
			proc.Within(maxNameHold, hostGone)
		}
	case <-hostGone:
		k.awaitDying(timeToDie)
		k.releaseDir()
		if k.Dir != nil {
			k.Dir.KeepForever()
		}
	}
}

// releaseDir gives up the plugin's directory, unless a child may still use it.
func (k *keeping) releaseDir() {
	if k.Dir != nil && proc.Closed(k.childless) {
		k.Dir.Release()
		k.Dir = nil
	}
}

// awaitDying waits for the children that have begun to die within a while, but not for a daemon.
func (k *keeping) awaitDying(while time.Duration) {
	if childless := proc.Within(while, k.childless); childless || !proc.Works() {
		return
	}
	hasDaemon := slices.ContainsFunc(proc.Descendants(os.Getpid()), func(pid int) bool { return !proc.Killed(pid) })
	if !hasDaemon {
		proc.Within(maxTimeToDie, k.childless)
	}
}
