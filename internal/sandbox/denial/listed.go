package denial

import (
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/sandbox/confine"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/policy"
	"github.com/plugin-shim/plugin-shim/internal/sys/paths"
)

// This file is about the paths that are made or replaced after the launch.

// ListsPath reports whether every layer lets the plugin read, or write, the real path u.What as things are now. The
// supervisor makes calls for the plugin on the strength of that, so it follows no link that a plugin could have made.
// u.Asked only says which listed paths are worth following.
func (p *Supervised) ListsPath(u Use) bool {
	if len(p.Layers) == 0 || u.Kind != Read && u.Kind != Write {
		return false
	} else if paths.Contains(p.OwnDir, u.What) && (u.Kind == Read || u.What != p.OwnDir) {
		return true
	}
	if u.Kind == Read && (p.inBaseNow(u) || slices.Contains(p.Programs, u.What) ||
		paths.Covers(slices.Concat(p.Certificates, policy.PackageOf(p.File)), p.Dir, u.What)) {
		return true
	}
	return !p.Has(func(l Layer) bool {
		if u.Kind == Read {
			return !p.leadsTo(slices.Concat(l.Read, l.Write), l.Links, u)
		}
		return !p.leadsTo(l.Write, l.WriteLinks, u)
	})
}

// inBaseNow reports whether every plugin may read u.What. That includes the names in its working directory, among which
// Python looks for modules. Landlock can't allow one directory without those below it, so the supervisor opens that.
func (p *Supervised) inBaseNow(u Use) bool {
	return u.What == p.Dir && !(Place{Home: p.Home}).IsShared(p.Dir) || p.leadsTo(confine.ReadableBase(), nil, u)
}

// leadsTo reports whether u.What lies in one of these paths, or where one of them leads by now. links are paths that
// led through a link at the start.
func (p *Supervised) leadsTo(listed, links []string, u Use) bool {
	if paths.Covers(listed, p.Dir, u.What) {
		return true
	}
	asked := slices.DeleteFunc(slices.Clone(listed), func(path string) bool { return !paths.Contains(path, u.Asked) })
	return slices.ContainsFunc(append(asked, links...), func(path string) bool {
		target, err := policy.Follow(path, p.writers()...)
		return err == nil && filepath.IsAbs(target) && paths.Contains(target, u.What)
	})
}

// writers returns policies that let plugins write wherever this run's do.
func (p *Supervised) writers() (policies []policy.Policy) {
	for _, l := range p.Layers {
		writes := slices.Concat(l.AllWrites, l.Write)
		for _, path := range writes {
			writes = append(writes, paths.InDir(p.Dir, path))
		}
		if p.OwnDir != "" {
			writes = append(writes, filepath.Dir(p.OwnDir))
		}
		policies = append(policies, policy.Policy{Anchors: l.Anchors, Rules: []policy.Rule{{Write: writes}}})
	}
	return policies
}

// isLate reports whether a layer lists a path, but only by entries that were not there at the launch.
func (p *Supervised) isLate(l Layer, path string) (isListed bool) {
	for _, entry := range slices.Concat(l.Read, l.Write) {
		if entry = paths.InDir(p.Dir, entry); !paths.Contains(entry, path) {
			continue
		} else if unix.Access(entry, unix.F_OK) == nil && !isNew(entry) {
			return false
		}
		isListed = true
	}
	return isListed
}

// started is close to the launch, in a supervisor.
var started = time.Now()

// lasting returns path, or the nearest directory above it that was there at the launch.
func lasting(path string) string {
	for path != filepath.Dir(path) && isNew(path) {
		path = filepath.Dir(path)
	}
	return path
}

func isNew(path string) bool {
	var st unix.Statx_t
	if unix.Statx(unix.AT_FDCWD, path, 0, unix.STATX_BASIC_STATS|unix.STATX_BTIME, &st) != nil {
		return false
	}
	made := st.Btime
	if st.Mode&unix.S_IFMT != unix.S_IFDIR { // this also shows a rename, and needs no time of birth
		made = st.Ctime
	}
	return time.Unix(made.Sec, int64(made.Nsec)).After(started)
}
