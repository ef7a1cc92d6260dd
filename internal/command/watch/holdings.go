package watch

import (
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/launch/shortdir"
)

// holdings are descriptors that the watcher keeps open until the run ends: each
// relay's listener, so that no other user can take its name, and the lock of each
// private directory, so that it outlasts its plugin.
type holdings struct {
	mu              sync.Mutex
	listeners, dirs []held // the oldest first
	limit           int    // for each list; 0 once the run has ended
}

type held struct {
	name string
	fd   int
}

// holdLimit bounds each list, for a host that runs for months. At least half of the
// descriptors are left for the launches that are running.
func holdLimit() int {
	var files unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &files)
	return int(min(files.Cur/4, 400))
}

func (h *holdings) add(name string, fd int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	list := &h.dirs
	if strings.HasPrefix(name, "@") {
		list = &h.listeners
	}
	*list = append(*list, held{name, fd})
	oldest := slices.IndexFunc(*list, func(other held) bool { return other.name == name && other.fd != fd })
	if oldest < 0 && len(*list) > h.limit {
		oldest = 0
	}
	if oldest >= 0 {
		_ = unix.Close((*list)[oldest].fd)
		*list = slices.Delete(*list, oldest, oldest+1)
	}
}

// releaseDirs gives up the directories, and cleans those that nobody else uses.
func (h *holdings) releaseDirs() {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, dir := range h.dirs {
		shortdir.Lock{Path: dir.name, FD: dir.fd}.Release()
	}
	h.dirs, h.limit = nil, 0
}
