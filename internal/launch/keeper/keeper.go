// Package keeper turns a launcher's descriptors, in which 0 stands for none, into a child.Keeper.
package keeper

import (
	"cmp"

	"github.com/plugin-shim/plugin-shim/internal/launch/child"
	"github.com/plugin-shim/plugin-shim/internal/launch/shortdir"
)

// Duties are as in child.Keeper.
type Duties struct {
	Host, Listener, Watcher int
	Pipes                   []uint64
	HoldName                bool
	Dir                     shortdir.Lock
}

// Plan returns the keeper that has these duties.
func (d Duties) Plan(string) *child.Keeper {
	k := &child.Keeper{
		Host: d.Host, Pipes: d.Pipes, HoldName: d.HoldName,
		Landlock: -1, Listener: cmp.Or(d.Listener, -1), Watcher: cmp.Or(d.Watcher, -1),
	}
	if d.Dir.Path != "" {
		k.Dir = &d.Dir
	}
	return k
}
