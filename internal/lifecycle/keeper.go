package lifecycle

import (
	"encoding/json"
	"errors"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/child"
	"github.com/plugin-shim/plugin-shim/internal/hosts"
	"github.com/plugin-shim/plugin-shim/internal/inspect"
	"github.com/plugin-shim/plugin-shim/internal/notice"
	"github.com/plugin-shim/plugin-shim/internal/shortdir"
	"github.com/plugin-shim/plugin-shim/internal/sock"
)

// KeeperCommand is the subcommand of shim that must call Keep.
const KeeperCommand = "internal-keeper-1"

// Why a keeper has outlived its wrapper.
const (
	reasonStay      = "stay"
	reasonAbandoned = "abandoned"
)

// maxNameHold bounds how long a keeper stays only to hold a socket's name, so
// that a host that runs for months does not collect one for each crash.
const maxNameHold = time.Hour

// estate is what a keeper takes over from its wrapper.
type estate struct {
	Host     int
	Pipes    []uint64
	Listener int // descriptors, or -1
	Dir      int
	HoldName bool // no watcher holds the listener, and a host may dial it
	Watcher  Watcher
}

func (p *Plugin) holdsName() bool {
	return p.abstract.socket != nil && p.opts.Watcher.Address == "" && hosts.StartedAsPlugin(p.Env)
}

// keeper returns nil if the plugin is to be a child of this process.
func (p *Plugin) keeper() *child.Keeper {
	if p.opts.Host == 0 {
		return nil
	}
	e := estate{Host: p.opts.Host, Pipes: pipesOf(p.stdout, p.stderr), Listener: -1, Dir: -1, HoldName: p.holdsName(), Watcher: p.opts.Watcher}
	// It needs no variable. HOME shows, in ps e, whose run it belongs to.
	k := &child.Keeper{Program: p.opts.Shim, Env: []string{"GOMAXPROCS=1", "HOME=" + os.Getenv("HOME")}, Landlock: -1}
	k.NeedsReaper = !inspect.InitReaps()
	if p.abstract.socket != nil {
		e.Listener, k.Files = p.abstract.fd, append(k.Files, p.abstract.fd)
	}
	if p.tmp.private != nil {
		e.Dir, k.Files = p.tmp.private.Lock(), append(k.Files, p.tmp.private.Lock())
	}
	text, _ := json.Marshal(e) // it has no type that could fail
	k.Stay = []string{"shim", KeeperCommand, reasonStay, string(text)}
	k.Abandoned = []string{"shim", KeeperCommand, reasonAbandoned, string(text)}
	return k
}

// Keep is what a keeper does once its wrapper is gone. It stays the parent of
// whatever the plugin has left behind, until that or the host has ended.
func Keep(args []string) error {
	var e estate
	if len(args) != 2 || json.Unmarshal([]byte(args[1]), &e) != nil {
		return errors.New(KeeperCommand + " is for shim's own use")
	}
	signal.Ignore(unix.SIGTERM, unix.SIGQUIT)
	if e.Listener >= 0 {
		sock.Refuse(e.Listener)
	}
	childless := background(func() {
		for err := error(nil); !errors.Is(err, unix.ECHILD); {
			_, err = unix.Wait4(-1, nil, unix.WALL, nil)
		}
	})
	if args[0] == reasonAbandoned {
		signalWriters(os.Getpid(), 0, e.Pipes, unix.SIGKILL)
		const timeToDie = 100 * time.Millisecond // a daemon may stay for longer
		if within(timeToDie, childless) {
			e.releaseDir()
		}
		var rusage syscall.Rusage
		_ = syscall.Getrusage(syscall.RUSAGE_CHILDREN, &rusage)
		used := child.UsageOf(&rusage)
		newAccount(e.Watcher).post(notice.Notice{Usage: &notice.Usage{CPU: used.CPU, PeakMemory: used.PeakMemory, Killed: true, Ended: true}})
	}

	hostGone := background(func() { AwaitExit(e.Host) })
	select {
	case <-childless:
		if e.releaseDir(); e.HoldName {
			within(maxNameHold, hostGone)
		}
	case <-hostGone:
		if within(signalSkew, childless) || !hasLiveDescendant() && within(grace, childless) {
			e.releaseDir()
		} else if e.Dir >= 0 {
			shortdir.KeepForever(e.Dir)
		}
	}
	return nil
}

// hasLiveDescendant tells a daemon from a killed plugin that is slow to die on a
// busy machine.
func hasLiveDescendant() bool {
	return slices.ContainsFunc(inspect.Descendants(os.Getpid()), func(pid int) bool { return !inspect.Doomed(pid) })
}

func (e *estate) releaseDir() {
	if e.Dir >= 0 {
		shortdir.ReleaseLock(e.Dir)
		e.Dir = -1
	}
}

// AwaitExit returns when a process that is no child of this one has ended.
func AwaitExit(pid int) {
	pidfd, err := unix.PidfdOpen(pid, 0)
	if err != nil { // it is gone, or this is Linux before 5.3
		for !errors.Is(unix.Kill(pid, 0), unix.ESRCH) {
			time.Sleep(100 * time.Millisecond)
		}
		return
	}
	defer func() { _ = unix.Close(pidfd) }()
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		_, err = unix.Poll([]unix.PollFd{{Fd: int32(pidfd), Events: unix.POLLIN}}, -1)
	}
}
