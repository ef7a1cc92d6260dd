package watch

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/command/settings"
	"github.com/plugin-shim/plugin-shim/internal/intercept"
	"github.com/plugin-shim/plugin-shim/internal/sys/finding"
)

// An audit whose watcher is killed has no draft, so it must not end with status 0. To kill the host would lose an
// apply's unsaved state. So a second process, the standby, then lets the command finish and changes only its status.
//
// That can't serve a run that enforces something: a plugin could start bare before the standby had taken over.

func needsStandby(c *settings.Config) bool { return c.Audits() && !c.Enforces() }

// standBy is the standby's main. Its stdin is a socket to the watcher, and its stdout is the run's stderr.
func standBy(root int) {
	if _, err := os.Stdin.Read(make([]byte, 1)); err == nil {
		return // it is dismissed
	}
	intercept.FailAtExit(root, func() {
		fmt.Print(finding.Render(errors.New("the audit has failed, as shim's watcher was killed")))
	})
}

func (w *watcher) dismissStandby() {
	if needsStandby(&w.Config) {
		_, _ = unix.Write(standbyFD, []byte{0})
	}
}
