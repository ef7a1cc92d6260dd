// Shim sits between a go-plugin host and its plugins, so that they start
// whatever the length of TMPDIR. `shim help` describes its use.
//
//go:debug containermaxprocs=0
//go:debug updatemaxprocs=0
package main

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"strings"

	"github.com/plugin-shim/plugin-shim/internal/command/doctor"
	"github.com/plugin-shim/plugin-shim/internal/command/run"
	"github.com/plugin-shim/plugin-shim/internal/command/settings"
	"github.com/plugin-shim/plugin-shim/internal/command/watch"
	"github.com/plugin-shim/plugin-shim/internal/command/wrap"
	"github.com/plugin-shim/plugin-shim/internal/launch/keeper"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/supervisor"
	"github.com/plugin-shim/plugin-shim/internal/sys/finding"
	"github.com/plugin-shim/plugin-shim/netns"
)

// version is set by the linker in a release build.
var version string

// nextRelease is for a build that knows nothing of git. packaging/version has it too.
const nextRelease = "0.1.0"

// The watcher traces the first thread, so main has to stay on it to execute the host.
// The supervisor traces from its first thread. A wrapper spares itself the thread that locking one costs.
func init() {
	if len(os.Args) < 2 || os.Args[1] != "wrap" || run.IsLink() {
		runtime.LockOSThread()
	}
}

func main() {
	netns.Init()
	status, err := dispatch(os.Args[1:])
	if errors.Is(err, flag.ErrHelp) {
		printHelp()
	} else if err != nil {
		fmt.Fprint(os.Stderr, finding.Render(err))
		_, _, status = finding.Split(err)
	}
	os.Exit(status)
}

func dispatch(args []string) (status int, err error) {
	if run.IsLink() {
		return 0, run.Link(args)
	}
	if len(args) == 0 {
		return 0, misuse("no command given", "try 'shim run -- terraform plan', or see 'shim help'")
	}
	switch name := strings.ToLower(strings.TrimSpace(args[0])); {
	case name == "run":
		return 0, runCommand(args[1:])
	case name == "wrap":
		return wrapCommand(args[1:])
	case name == "doctor":
		return doctorCommand(args[1:])
	case name == "help", name == "-h", name == "--help", name == "-help":
		return 0, flag.ErrHelp
	case name == "version", name == "--version", name == "-version":
		if len(args) > 1 {
			return 0, misuse("version takes no arguments", seeHelp)
		}
		fmt.Println("shim", buildVersion())
		return 0, nil
	case name == watch.Command:
		return 0, watch.Main(args[1:])
	case name == keeper.Command:
		return 0, keeper.Main(args[1:])
	case name == supervisor.Command:
		return 0, supervisor.Main()
	case name == doctor.ProbeCommand:
		doctor.Probe()
		return 0, nil
	case strings.HasPrefix(name, "-"):
		return 0, misuse(fmt.Sprintf("expected a command, not the flag %q", args[0]), "flags follow run, wrap or doctor; "+seeHelp)
	case strings.Contains(name, "/"):
		return wrapCommand(append([]string{"--"}, args...))
	case run.IsHostName(name):
		return 0, hostNotPlugin(args)
	}
	return 0, misuse(fmt.Sprintf("unknown command %q", args[0]), "the commands are run, wrap, doctor, version and help; a plugin's path needs a slash")
}

func runCommand(args []string) error {
	flags, argv, err := settings.ParseFlags(args, settings.ForRun)
	switch {
	case err != nil:
		return badFlags(err)
	case len(argv) == 0:
		return misuse("run needs a host to run", "for example: shim run -- terraform plan")
	}
	return run.Main(flags, argv)
}

func wrapCommand(args []string) (int, error) {
	if len(args) > 2 && args[0] == settings.MessageFlag {
		return wrap.Redirected(args[2:]), nil
	}
	flags, argv, err := settings.ParseFlags(args, settings.ForWrap)
	switch {
	case err != nil:
		err = badFlags(err)
	case len(argv) == 0:
		err = misuse("wrap needs a plugin to start", "for example: shim wrap -- ./terraform-provider-local")
	case !wrap.StartedByHost() && run.IsHostName(argv[0]):
		err = hostNotPlugin(argv)
	default:
		return wrap.Main(flags, argv), nil
	}
	if wrap.StartedByHost() && !errors.Is(err, flag.ErrHelp) {
		return wrap.NotStarted(err), nil
	}
	return 0, err
}

func doctorCommand(args []string) (int, error) {
	var visit doctor.Visit
	set := flag.NewFlagSet("", flag.ContinueOnError)
	set.BoolVar(&visit.JSON, "json", false, "")
	for _, name := range []string{"policy", "offline"} {
		set.Func(name, "", func(value string) error {
			visit.Flags = append(visit.Flags, settings.Setting{Name: name, Value: value})
			return nil
		})
	}
	for len(args) > 0 { // a flag may come after a target
		if err := settings.Parse(set, args); err != nil {
			return 0, badFlags(err)
		}
		args = set.Args()
		if len(args) > 0 {
			visit.Targets, args = append(visit.Targets, args[0]), args[1:]
		}
	}
	healthy, err := doctor.Main(visit)
	if healthy {
		return 0, err
	}
	return 1, err
}

func buildVersion() string {
	if info, ok := debug.ReadBuildInfo(); ok && version == "" && info.Main.Version != "(devel)" {
		version = strings.TrimPrefix(info.Main.Version, "v")
	}
	return cmp.Or(version, nextRelease+"-dev")
}
