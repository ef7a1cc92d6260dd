// Package keeper is what a plugin's keeper does once its wrapper is gone. It stays
// the parent of whatever the plugin has left behind, until that or the host has
// ended. Until then the keeper is a bare fork: see package child.
package keeper

import (
	"errors"
	"os"
	"os/signal"
	"slices"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/launch"
	"github.com/plugin-shim/plugin-shim/internal/launch/child"
	"github.com/plugin-shim/plugin-shim/internal/launch/shortdir"
	"github.com/plugin-shim/plugin-shim/internal/sys/await"
	"github.com/plugin-shim/plugin-shim/internal/sys/proc"
	"github.com/plugin-shim/plugin-shim/internal/sys/sock"
	"github.com/plugin-shim/plugin-shim/internal/sys/wire"
)

// Command is the subcommand of shim that must call Main.
const Command = "internal-keeper"

// Why a keeper has outlived its wrapper.
const (
	toldToStay    = "stay"
	wrapperKilled = "abandoned"
)

const (
	// maxNameHold bounds how long a keeper stays only to hold a socket's name, so
	// that a host that runs for months does not collect one for each crash.
	maxNameHold = time.Hour
	// A killed process is usually gone after timeToDie. On a busy machine it may take maxTimeToDie.
	timeToDie, maxTimeToDie = 100 * time.Millisecond, 2 * time.Second
)

// Duties are what a keeper takes over from its wrapper. A descriptor of 0 stands for none.
type Duties struct {
	Host     int      // its pid
	Pipes    []uint64 // the inodes of the plugin's stdout and stderr
	Listener int
	HoldName bool // no watcher holds the listener, and a host may dial it
	Dir      shortdir.Lock
	Watcher  wire.Line
}

// News is what the watcher is told of a plugin whose wrapper was killed.
type News struct {
	Usage *launch.Usage `json:",omitempty"`
}

// Plan returns the keeper that has these duties, given the path of shim.
func (d Duties) Plan(shim string) *child.Keeper {
	text := string(wire.Encode(d))
	return &child.Keeper{
		Program:   shim,
		Stay:      []string{"shim", Command, toldToStay, text},
		Abandoned: []string{"shim", Command, wrapperKilled, text},
		// It needs no variable. HOME shows, in ps e, whose run it belongs to.
		Env:      []string{"GOMAXPROCS=1", "HOME=" + os.Getenv("HOME")},
		Files:    slices.DeleteFunc([]int{d.Listener, d.Dir.FD, d.Watcher.FD}, func(fd int) bool { return fd == 0 }),
		Landlock: -1, NeedsReaper: !proc.InitReaps(),
	}
}

// Main is the keeper's main, given the arguments after Command.
func Main(args []string) error {
	if len(args) != 2 {
		return errors.New(Command + " is for shim's own use")
	}
	d, err := wire.Decode[Duties]([]byte(args[1]))
	if err != nil {
		return err
	}
	signal.Ignore(unix.SIGTERM, unix.SIGQUIT)
	if d.Listener != 0 {
		sock.Refuse(d.Listener)
	}
	childless := await.Background(func() {
		for err := error(nil); !errors.Is(err, unix.ECHILD); {
			_, err = unix.Wait4(-1, nil, unix.WALL, nil)
		}
	})
	releaseDir := sync.OnceFunc(d.Dir.Release)
	if args[0] == wrapperKilled {
		child.SignalWriters(os.Getpid(), 0, d.Pipes, unix.SIGKILL)
		awaitDying(childless)
		if await.Closed(childless) {
			releaseDir()
		}
		var rusage syscall.Rusage
		_ = syscall.Getrusage(syscall.RUSAGE_CHILDREN, &rusage)
		wire.Post(d.Watcher, News{Usage: new(child.UsageOf(&rusage))})
	}
	d.Watcher.Close()

	hostGone := await.Background(func() { await.Exit(d.Host) })
	select {
	case <-childless:
		releaseDir()
		if d.HoldName {
			await.Within(maxNameHold, hostGone)
		}
	case <-hostGone:
		awaitDying(childless)
		if await.Closed(childless) {
			releaseDir()
		} else {
			d.Dir.KeepForever()
		}
	}
	return nil
}

// awaitDying waits for the children that are being killed, but not for a daemon.
func awaitDying(childless <-chan struct{}) {
	await.Within(timeToDie, childless)
	hasDaemon := slices.ContainsFunc(proc.Descendants(os.Getpid()), func(pid int) bool { return !proc.Killed(pid) })
	if !hasDaemon {
		await.Within(maxTimeToDie, childless)
	}
}
