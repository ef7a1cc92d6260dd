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

// command runs a command line that a program wrote and no person types, and passes any other on to userCommand.
// It must be called on the first thread, unless the command is wrap.
func command(args []string) (status int, err error) {
	switch name, rest := args[0], args[1:]; {
	case name == "wrap" && len(rest) > 2 && rest[0] == settings.MessageFlag && rest[1] == "--":
		return wrap.Redirected(rest[2:]), nil
	case name == "wrap" && len(rest) > 1 && rest[0] == settings.MessageFlag:
		return wrap.ForGoHost(rest[1:], true), nil
	case name == "wrap" && len(rest) > 0 && strings.HasPrefix(rest[0], launch.ChannelFlag):
		return wrap.ForGoHost(rest, false), nil
	case name == sandbox.HelperCommand:
		return 0, sandbox.HelperMain(rest, func() { intercept.TakeOver() })
	case name == watch.Command:
		return 0, watch.Main(rest)
	case name == supervisor.Command:
		return 0, supervisor.Main(watch.SendNews)
	case name == doctor.ProbeCommand:
		doctor.Probe()
		return 0, nil
	}
	return userCommand(commandName(args[0]), args)
}
