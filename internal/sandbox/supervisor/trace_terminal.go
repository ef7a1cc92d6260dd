package supervisor

import (
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/sys/proc"
	"github.com/plugin-shim/plugin-shim/internal/sys/sock"
)

// A plugin may make pseudo-terminals, with /dev/ptmx. Their other ends lie in /dev/pts among the user's terminals, so
// Landlock can't allow them. In this file the tracer opens the ones that are the plugin's own.

const (
	terminals           = "/dev/pts/"
	controllingTerminal = "/dev/tty"
)

// terminal returns the number of the pseudo-terminal that the thread's call opens, or "".
func (th *thread) terminal() string {
	a := &th.attempt
	switch {
	case a.action == opensPeer:
		return terminalOfMaster(th.id, strconv.Itoa(int(int32(a.args[0]))))
	case !a.opensFile() || len(a.uses) != 1:
	case a.uses[0].What == controllingTerminal:
		const pseudoTerminals = 136
		if device := th.controllingTerminal(); unix.Major(device) == pseudoTerminals {
			return strconv.Itoa(int(unix.Minor(device)))
		}
	case strings.HasPrefix(a.uses[0].What, terminals):
		return strings.TrimPrefix(a.uses[0].What, terminals)
	}
	return ""
}

// controllingTerminal returns the number of that device, or 0 if the thread has none.
func (th *thread) controllingTerminal() (device uint64) {
	if fields := proc.Stat(proc.Dir(th.id)); len(fields) > 4 {
		device, _ = strconv.ParseUint(fields[4], 10, 32)
	}
	return device
}

// terminalOfMaster returns the number of the pseudo-terminal whose master a descriptor is, or "".
func terminalOfMaster(tid int, fd string) string {
	if name, _ := os.Readlink(proc.Dir(tid) + "/fd/" + fd); name != "/dev/ptmx" && name != terminals+"ptmx" {
		return ""
	}
	return proc.WordAfter(proc.Read(proc.Dir(tid)+"/fdinfo/"+fd), "\ntty-index:")
}

// isOwnTerminal reports whether one of the plugin's processes holds a pseudo-terminal's master.
func (th *thread) isOwnTerminal(number string) bool {
	holdsMaster := func(tid int) bool {
		fds, _ := os.ReadDir(proc.Dir(tid) + "/fd")
		return slices.ContainsFunc(fds, func(fd os.DirEntry) bool { return terminalOfMaster(tid, fd.Name()) == number })
	}
	return number != "" && (holdsMaster(th.id) || slices.ContainsFunc(proc.Tracees(), holdsMaster))
}

// openTerminal is standIn for a call that opens a terminal.
func (th *thread) openTerminal() (fd int, err error) {
	a, number := &th.attempt, th.terminal()
	if len(a.uses) == 1 && a.uses[0].What == controllingTerminal && a.opensFile() && th.controllingTerminal() == 0 {
		return -1, unix.ENXIO
	} else if number == "" {
		return -1, errDeclined
	}
	// It is pinned first. If the plugin then closes its master, and the user gets that number, the open fails.
	file, err := unix.Open(terminals+number, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, err
	}
	defer sock.Close(file)
	if !th.isOwnTerminal(number) {
		return -1, errDeclined
	}
	return unix.Open(pinned(file), int(a.how.Flags)&^(unix.O_CREAT|unix.O_NOFOLLOW)|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
}
