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

	"github.com/plugin-shim/plugin-shim/internal/intercept"
	"github.com/plugin-shim/plugin-shim/netns"
)

// version is set by the linker in a release build.
var version string

// The watcher traces the first thread, so main has to stay on it to execute the
// host. A wrapper spares itself the thread that locking one costs.
func init() {
	if len(os.Args) < 2 || os.Args[1] != "wrap" || isLink() {
		runtime.LockOSThread()
	}
}

func main() {
	netns.Init()
	status, err := dispatch(os.Args[1:])
	if errors.Is(err, flag.ErrHelp) {
		printHelp()
	} else if err != nil {
		status = report(err)
	}
	os.Exit(status)
}

func dispatch(args []string) (status int, err error) {
	if isLink() {
		return 0, runLink(args)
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
	case name == intercept.Command:
		return 0, watch(args[1:])
	case name == probeCommand:
		probe()
		return 0, nil
	case strings.HasPrefix(name, "-"):
		return 0, misuse(fmt.Sprintf("expected a command, not the flag %q", args[0]), "flags follow run, wrap or doctor; "+seeHelp)
	case strings.Contains(name, "/"):
		return wrapCommand(append([]string{"--"}, args...))
	case extraHosts().Named(name):
		return 0, hostNotPlugin(args)
	}
	return 0, misuse(fmt.Sprintf("unknown command %q", args[0]), "the commands are run, wrap, doctor, version and help; a plugin's path needs a slash")
}

func buildVersion() string {
	if info, ok := debug.ReadBuildInfo(); ok && version == "" && info.Main.Version != "(devel)" {
		version = strings.TrimPrefix(info.Main.Version, "v")
	}
	return cmp.Or(version, "devel")
}
