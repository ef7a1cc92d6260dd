// Package keeper lists what a plugin's keeper takes over once its wrapper is gone. Until then the keeper is a bare
// fork: see package child. From then on it is a subcommand of shim: see package keep.
package keeper

import (
	"os"
	"slices"

	"github.com/plugin-shim/plugin-shim/internal/launch/child"
	"github.com/plugin-shim/plugin-shim/internal/launch/shortdir"
	"github.com/plugin-shim/plugin-shim/internal/sys/proc"
	"github.com/plugin-shim/plugin-shim/internal/sys/wire"
)

// Command is the subcommand of shim that carries out Duties.
const Command = "internal-keeper"

// Why a keeper has outlived its wrapper.
const (
	ToldToStay    = "stay"
	WrapperKilled = "abandoned"
)

// Duties are what a keeper takes over from its wrapper. A descriptor of 0 stands for none.
type Duties struct {
	Host     int      // its pid
	Pipes    []uint64 // the inodes of the plugin's stdout and stderr
	Listener int
	HoldName bool // no watcher holds the listener, and a host may dial it
	Dir      shortdir.Lock
	Watcher  int // the connection to it
}

// Plan returns the keeper that has these duties, given the path of shim.
func (d Duties) Plan(shim string) *child.Keeper {
	text := string(wire.Encode(d))
	return &child.Keeper{
		Program:   shim,
		Stay:      []string{"shim", Command, ToldToStay, text},
		Abandoned: []string{"shim", Command, WrapperKilled, text},
		// It needs no variable. HOME shows, in ps e, whose run it belongs to.
		Env:      []string{"GOMAXPROCS=1", "HOME=" + os.Getenv("HOME")},
		Files:    slices.DeleteFunc([]int{d.Listener, d.Dir.FD, d.Watcher}, func(fd int) bool { return fd == 0 }),
		Landlock: -1, NeedsReaper: !proc.InitReaps(),
	}
}
