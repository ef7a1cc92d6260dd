package watch

import (
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/notice"
	"github.com/plugin-shim/plugin-shim/internal/shortdir"
)

// holdings are descriptors that the watcher keeps open until the run ends: each
// relay's listener, so that no other user can take its name, and the lock of each
// private directory, so that it outlasts its plugin.
type holdings struct {
	mu        sync.Mutex
	listeners []int
	dirs      []heldDir
	released  bool
}

type heldDir struct {
	base, name string
	lock       int
}

// maxHeld bounds each kind, for a host that runs for months. The oldest go first.
const maxHeld = 400

func (h *holdings) add(n notice.Notice) {
	h.mu.Lock()
	defer h.mu.Unlock()
	files := n.Files
	if n.Start != nil && n.Start.Listener && len(files) > 0 {
		if h.listeners, files = append(h.listeners, files[0]), files[1:]; len(h.listeners) > maxHeld {
			_ = unix.Close(h.listeners[0])
			h.listeners = h.listeners[1:]
		}
	}
	if n.Start != nil && n.Start.Dir != "" && len(files) > 0 && !h.released {
		dir := heldDir{n.Start.Base, n.Start.Dir, files[0]}
		files = files[1:]
		i := slices.IndexFunc(h.dirs, func(d heldDir) bool { return d.base == dir.base && d.name == dir.name })
		if i < 0 && len(h.dirs) == maxHeld {
			i = 0
		}
		if i >= 0 {
			files = append(files, h.dirs[i].lock)
			h.dirs = slices.Delete(h.dirs, i, i+1)
		}
		h.dirs = append(h.dirs, dir)
	}
	for _, fd := range files {
		_ = unix.Close(fd)
	}
}

// sweep lets go of the directories and cleans them, and those in bases, where a
// wrapper may have been killed before it could speak. It reports whether one is
// still in use.
func (h *holdings) sweep(bases ...string) (live bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !h.released {
		for _, dir := range h.dirs {
			_ = unix.Close(dir.lock)
		}
	}
	h.released = true
	for _, dir := range h.dirs {
		live = shortdir.Sweep(dir.base, dir.name) || live
	}
	for _, base := range bases {
		live = base != "" && shortdir.Sweep(base, "") || live
	}
	return live
}
