// Package keep is what a plugin's keeper does once its wrapper is gone. It stays
// the parent of whatever the plugin has left behind, until that or the host has ended.
package keep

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
	"github.com/plugin-shim/plugin-shim/internal/launch/keeper"
	"github.com/plugin-shim/plugin-shim/internal/sys/await"
	"github.com/plugin-shim/plugin-shim/internal/sys/proc"
	"github.com/plugin-shim/plugin-shim/internal/sys/sock"
	"github.com/plugin-shim/plugin-shim/internal/sys/uplink"
	"github.com/plugin-shim/plugin-shim/internal/sys/wire"
)

const (
	// maxNameHold bounds how long a keeper stays only to hold a socket's name, so
	// that a host that runs for months does not collect one for each crash.
	maxNameHold = time.Hour
	// A killed process is usually gone after timeToDie. On a busy machine it may take maxTimeToDie.
	timeToDie, maxTimeToDie = 100 * time.Millisecond, 2 * time.Second
)

// Main is the keeper's main, given the arguments after keeper.Command.
func Main(args []string) error {
	if len(args) != 2 {
		return errors.New(keeper.Command + " is for shim's own use")
	}
	d, err := wire.Decode[keeper.Duties]([]byte(args[1]))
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
	watcher := uplink.Line{FD: d.Watcher}
	releaseDir := sync.OnceFunc(d.Dir.Release)
	if args[0] == keeper.WrapperKilled {
		child.SignalWriters(os.Getpid(), 0, d.Pipes, unix.SIGKILL)
		awaitDying(childless)
		if await.Closed(childless) {
			releaseDir()
		}
		var rusage syscall.Rusage
		_ = syscall.Getrusage(syscall.RUSAGE_CHILDREN, &rusage)
		used := child.UsageOf(&rusage)
		uplink.Post(watcher, News{Usage: &used})
	}
	watcher.Close()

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

// News is what the watcher is told of a plugin whose wrapper was killed.
type News struct {
	Usage *launch.Usage `json:",omitempty"`
}
