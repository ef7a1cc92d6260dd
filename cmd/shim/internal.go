package main

import (
	"fmt"
	"os"
	"strings"

	"github.com/plugin-shim/plugin-shim/internal/command/doctor"
	"github.com/plugin-shim/plugin-shim/internal/command/settings"
	"github.com/plugin-shim/plugin-shim/internal/command/watch"
	"github.com/plugin-shim/plugin-shim/internal/command/wrap"
	"github.com/plugin-shim/plugin-shim/internal/intercept"
	"github.com/plugin-shim/plugin-shim/internal/launch"
	"github.com/plugin-shim/plugin-shim/internal/sandbox"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/supervisor"
	"github.com/plugin-shim/plugin-shim/internal/sys/finding"
)

// A keeper needs the first thread, where every init runs. To hold on to that until main would cost one more thread.
func init() {
	if len(os.Args) > 1 && os.Args[1] == launch.KeeperCommand {
		if err := launch.KeeperMain(os.Args[2:], watch.PostUsage); err != nil {
			fmt.Fprint(os.Stderr, finding.Render(err))
			os.Exit(finding.StatusFailed)
		}
		os.Exit(0)
	}
}

// forPrograms returns the main function for a command line that a program wrote and no person types, or nil.
// That function must be called on the first thread, unless the command is wrap.
func forPrograms(args []string) func() (status int, err error) {
	if len(args) == 0 {
		return nil
	}
	switch name, rest := args[0], args[1:]; {
	case name == "wrap" && len(rest) > 2 && rest[0] == settings.MessageFlag && rest[1] == "--":
		return func() (int, error) { return wrap.Redirected(rest[2:]), nil }
	case name == "wrap" && len(rest) > 1 && rest[0] == settings.MessageFlag:
		return func() (int, error) { return wrap.ForGoHost(rest[1:], true), nil }
	case name == "wrap" && len(rest) > 0 && strings.HasPrefix(rest[0], launch.ChannelFlag):
		return func() (int, error) { return wrap.ForGoHost(rest, false), nil }
	case name == sandbox.HelperCommand:
		return func() (int, error) { return 0, sandbox.HelperMain(rest, func() { intercept.TakeOver() }) }
	case name == watch.Command:
		return func() (int, error) { return 0, watch.Main(rest) }
	case name == supervisor.Command:
		return func() (int, error) { return 0, supervisor.Main(watch.SendNews) }
	case name == doctor.ProbeCommand:
		return func() (int, error) { doctor.Probe(); return 0, nil }
	}
	return nil
}
