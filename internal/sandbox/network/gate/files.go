package gate

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/launch/shortdir"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/confine"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/network/destination"
	"github.com/plugin-shim/plugin-shim/internal/sys/paths"
	"github.com/plugin-shim/plugin-shim/internal/sys/sock"
	"github.com/plugin-shim/plugin-shim/internal/sys/tracee"
)

func (g *gate) connectUnix(r *request) error {
	if r.family != unix.AF_UNIX || len(r.address) == 0 {
		return unix.EINVAL
	} else if r.address[0] == 0 {
		return g.judge("@"+unix.ByteSliceToString(r.address[1:]), r.observed)
	}
	// The descriptor pins the file, whatever becomes of its name.
	file, err := unix.Open(tracee.View(int(r.tid), unix.ByteSliceToString(r.address)), unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer sock.Close(file)
	pinned := fmt.Sprintf("/proc/self/fd/%d", file)
	if err := g.judgeFile(r, pinned); err != nil {
		return err
	}
	return r.replace(unix.AF_UNIX, unix.SOCK_STREAM, func(fd int) error { return r.dial(fd, &unix.SockaddrUnix{Name: pinned}) })
}

func (g *gate) judgeFile(r *request, pinned string) error {
	path, _ := os.Readlink(pinned)
	if info, err := os.Stat(pinned); err != nil || info.Mode().Type() != os.ModeSocket {
		return unix.ECONNREFUSED
	} else if !paths.SameFile(tracee.View(int(r.tid), path), pinned) {
		return g.judge(path, r.observed) // it has that path in another mount namespace, such as another plugin's
	}
	listed := r.observed || g.Lists.Allows(path) && g.MaySocket(path)
	switch {
	case paths.Contains(g.OwnDir, path), filepath.Dir(path) == g.HostDir && shortdir.IsPluginSocket(filepath.Base(path)):
		return nil
	case !slices.Contains(confine.ResolverSockets, path): // those count as DNS, and the C library tries them unasked
		return g.judge(path, listed)
	case listed, g.Lists.Allows(destination.Anywhere) && !g.Offline:
		return nil
	}
	return unix.EACCES
}
