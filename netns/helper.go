package netns

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/launch/hosts"
	"github.com/plugin-shim/plugin-shim/internal/launch/shortdir"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/confine"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/supervisor"
	"github.com/plugin-shim/plugin-shim/internal/sys/environ"
	"github.com/plugin-shim/plugin-shim/internal/sys/finding"
	"github.com/plugin-shim/plugin-shim/internal/sys/wire"
)

// The helper is started as: shim COMMAND FD FEATURES PATH ARGV...
// On FD it sends its pid as /proc shows it, and waits for one byte. Under
// confineCommand, orders follow as JSON. Then FD closes as the program starts,
// or carries "STEP ERRNO". The step "finding" is followed by a Finding as JSON.
//
// A Go host may use a shim of another release, so a changed protocol needs a
// new command beside these.
const (
	namespaceCommand = "internal-netns-1"
	confineCommand   = "internal-confine-1"

	stepExec    = "exec"
	stepFinding = "finding"
)

// orders is what the helper is to apply. It has the program's environment too, since
// a variable such as LD_PRELOAD must not act on the helper, which is not confined yet.
type orders struct {
	confine.Limits
	Supervisor *supervisor.Attachment `json:",omitempty"`
	Env        [][]byte
	Files      int // how many descriptors the program was given
}

// IsHelper reports whether args are those with which Start executes a helper.
func IsHelper(args []string) bool {
	return len(args) >= 6 && (args[1] == namespaceCommand || args[1] == confineCommand)
}

// The parent-death signal belongs to the first thread, so that is the one that
// has to call execve. Only an init function is sure to run on it.
func init() {
	if IsHelper(os.Args) {
		runtime.LockOSThread()
	}
}

// Init returns at once, unless this process was started as a helper. It must be
// called from main.
func Init() {
	if !IsHelper(os.Args) {
		return
	}
	fd, _ := strconv.Atoi(os.Args[2])
	unix.CloseOnExec(fd)
	control := os.NewFile(uintptr(fd), "control")
	step, err := runHelper(control, os.Args[1] == confineCommand, os.Args[3], os.Args[4], os.Args[5:])
	errno, _ := errors.AsType[syscall.Errno](err)
	_, _ = fmt.Fprintln(control, step, uintptr(errno))
	if step == stepFinding {
		cause, remedy, _ := finding.Split(err)
		_ = json.NewEncoder(control).Encode(finding.Finding{Cause: cause, Remedy: remedy})
	}
	os.Exit(finding.StatusFailed)
}

// runHelper returns only on failure.
func runHelper(control *os.File, hasOrders bool, features, path string, argv []string) (step string, err error) {
	var offline, tmpfs bool
	var limit confine.Capabilities
	procPid, _ := os.Readlink("/proc/self")
	_, _ = fmt.Fprintln(control, procPid)
	if _, err := control.Read(make([]byte, 1)); err != nil {
		return "read", err
	}
	if _, err := fmt.Sscan(features, &offline, &tmpfs, &limit); err != nil {
		return "arguments", unix.EINVAL
	}
	var o orders
	env := os.Environ()
	if hasOrders {
		var text json.RawMessage
		_ = json.NewDecoder(control).Decode(&text) // the next line reports a failure
		o, err = wire.Decode[orders](text)
		if err != nil {
			return stepFinding, err
		}
		env = nil
		for _, entry := range o.Env {
			env = append(env, string(entry))
		}
	}

	if offline {
		if err := raiseLoopback(); err != nil {
			return "loopback", err
		}
	}
	if tmpfs {
		if err := unix.Mount("plugin-shim", shortdir.TmpfsMountPoint, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, "mode=0700"); err != nil {
			return "mount", err
		}
		env = environ.With(env, "TMPDIR="+tmpfsName(procPid), hosts.SocketDir+"="+tmpfsName(procPid))
		for i := range o.Access { // no rule can name a file system that did not exist yet
			o.Access[i].Write = append(o.Access[i].Write, shortdir.TmpfsMountPoint)
		}
	}
	if offline || tmpfs || !hasOrders {
		if err := errors.Join(confine.Bound(limit), confine.Keep(confine.Permitted())); err != nil {
			return "capset", err
		}
	}
	if hasOrders {
		if err := o.Apply(o.Files); err != nil {
			return stepFinding, err
		}
	}
	if o.Supervisor != nil {
		if err := o.Supervisor.Attach(); err != nil {
			return stepFinding, err
		}
	}
	return stepExec, syscall.Exec(path, argv, env)
}

func raiseLoopback() error {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(fd) }()
	req, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	req.SetUint16(unix.IFF_UP | unix.IFF_LOOPBACK | unix.IFF_RUNNING)
	return unix.IoctlIfreq(fd, unix.SIOCSIFFLAGS, req)
}
