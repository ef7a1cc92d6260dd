package network

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/launch/shortdir"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/confine"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/denial"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/policy"
	"github.com/plugin-shim/plugin-shim/internal/sys/paths"
	"github.com/plugin-shim/plugin-shim/internal/sys/proc"
	"github.com/plugin-shim/plugin-shim/internal/sys/sock"
)

// This file decides on connections to unix sockets. The gate is outside the plugin's Landlock domain, so it also has to
// refuse what Landlock would.

func (g *gate) connectUnix(r *request) error {
	name := r.to[2:]
	if r.to.family() != unix.AF_UNIX || len(name) == 0 || len(r.to) > unix.SizeofSockaddrUnix {
		return unix.EINVAL
	} else if name[0] == 0 {
		return g.connectAbstract(r, strings.ReplaceAll(string(name), "\x00", "@"))
	}
	// The descriptor pins the file, whatever becomes of its name.
	asked := unix.ByteSliceToString(name)
	file, err := unix.Open(proc.View(int(r.tid), asked), unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return wrapShortage(err)
	}
	defer sock.Close(file)
	pinned := "/proc/self/fd/" + strconv.Itoa(file)
	if err := g.judgeFile(r.tid, pinned, asked); err != nil {
		return err
	}
	return g.dial(r, unixAddress(pinned))
}

func (g *gate) judgeFile(tid uint32, pinned, asked string) error {
	path, err := os.Readlink(pinned)
	if err != nil {
		return fmt.Errorf("the path of a socket can't be read (%w)", err)
	} else if err := unix.Access(pinned, unix.W_OK); err != nil && !errors.Is(err, unix.EROFS) {
		return wrapShortage(err)
	} else if info, err := os.Stat(pinned); err != nil {
		return err
	} else if info.Mode().Type() != os.ModeSocket {
		return unix.ECONNREFUSED
	}
	// A socket may have the same path in another mount namespace, such as another plugin's.
	isElsewhere := g.Mode.Enforces && !paths.SameFile(proc.View(int(tid), path), pinned)
	isHosts := filepath.Dir(path) == g.HostDir && shortdir.IsPluginSocket(filepath.Base(path))
	isListed := g.Lists.Allows(path)
	switch {
	case !isElsewhere && (isHosts || paths.Contains(g.OwnDir, path)):
		return nil
	case slices.Contains(confine.ResolverSockets, path) && (len(g.Lists) == 0 || !isListed):
		// The C library tries those unasked, and falls back on DNS, where the gate sees the names.
		if g.Offline || g.Mode.Names || !g.Lists.Allows(policy.Anywhere) {
			return unix.EACCES
		}
		return nil
	case !isListed, isElsewhere && len(g.Lists) > 0:
		return denied{Kind: denial.Connect, What: path}
	case isElsewhere, !g.MayWrite(path):
		if !filepath.IsAbs(asked) {
			asked = path
		}
		return denied{Kind: denial.Write, What: path, Needs: path, Asked: asked}
	}
	g.allow(tid, path)
	return nil
}

func (g *gate) connectAbstract(r *request, name string) error {
	switch own, isUnused, err := g.ownAbstract(r, name); {
	case err != nil:
		return err
	case own != nil, isUnused && !g.Mode.Enforces:
	case isUnused:
		return unix.ECONNREFUSED
	case g.Mode.Enforces:
		return denied{Kind: denial.Connect, What: name}
	default:
		g.allow(r.tid, name)
	}
	return g.dial(r, r.to)
}
